/* Built once for each NAME. All the builds have the same layout, so they load at one address. */
#define STAY() __asm__ volatile("" : : : "memory")

__attribute__((noipa)) static void NAME(void (*mark)(void)) { mark(); STAY(); }
void run(void (*mark)(void)) { NAME(mark); STAY(); }
