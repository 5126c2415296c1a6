/* An add-on that is a function, which calls its argument. Node-API is stable, so it needs no header. */
#include <stddef.h>

typedef void *value, *environment;
int napi_get_cb_info(environment, void *info, size_t *count, value *arguments, value *, void **);
int napi_call_function(environment, value self, value function, size_t, value *, value *result);
int napi_create_function(environment, const char *, size_t, void *callback, void *, value *);

static value through_addon(environment env, void *info)
{
	value function, self, result = NULL;
	size_t count = 1;

	napi_get_cb_info(env, info, &count, &function, &self, NULL);
	napi_call_function(env, self, function, 0, NULL, &result);
	return result;
}

value napi_register_module_v1(environment env, value exports)
{
	napi_create_function(env, "addon", 5, through_addon, NULL, &exports);
	return exports;
}
