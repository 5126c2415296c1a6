/* The native methods of Witness.java and Scenes.java. */
#define _GNU_SOURCE
#include <jni.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct call {
	JNIEnv *env;
	jobject callback;
};

static int call_back(const void *a, const void *b, void *argument)
{
	struct call *call = argument;
	JNIEnv *env = call->env;
	jclass type = (*env)->GetObjectClass(env, call->callback);

	(*env)->CallVoidMethod(env, call->callback, (*env)->GetMethodID(env, type, "run", "()V"));
	return a > b;
}

JNIEXPORT void JNICALL Java_Witness_throughC(JNIEnv *env, jclass type, jobject callback)
{
	struct call call = { env, callback };
	char pair[2] = { 0 };

	qsort_r(pair, 2, 1, call_back, &call);
}

JNIEXPORT void JNICALL Java_Witness_seekInC(JNIEnv *env, jclass type, jlong number)
{
	if (lseek(-1, number, SEEK_SET) != -1)
		abort();
}

/* For the length of the system call, a few words of the callers' frames are wrong. */
JNIEXPORT void JNICALL Java_Scenes_seekOnGarbage(JNIEnv *env, jclass type, jlong number, jint seed)
{
	enum { WORDS = 128 };
	long *frames = (long *)__builtin_frame_address(0) + 2, saved[WORDS];
	unsigned state = seed;

	memcpy(saved, frames, sizeof(saved));
	for (int n = 0; n < 1 + seed % 16; n++) {
		int place = rand_r(&state) % WORDS, other = rand_r(&state) % WORDS;
		long values[] = { 0, -1, saved[other], saved[place] + other, (long)&frames[other],
				  (long)&frames[place], (long)rand_r(&state) << other % 32 };

		((volatile long *)frames)[place] = values[rand_r(&state) % 7];
	}
	lseek(-1, number, SEEK_SET);
	for (int n = 0; n < WORDS; n++)
		((volatile long *)frames)[n] = saved[n];
}
