import java.lang.invoke.*;
import java.time.Duration;

/** Burns time in short methods. Each calls only those whose name begins with the next letter. */
public class Busy {
    interface Step { long c0(long x); }

    static final Step[] STEPS = {
        new Step() { public long c0(long x) { return d0(x) + 1; } },
        new Step() { public long c0(long x) { return d1(x, 1, 2, 3, 4, 5, 6, 7); } },
        new Step() { public long c0(long x) { return d2(x); } },
        new Step() { public long c0(long x) { return d3(x); } },
    };
    static Object[] kept = new Object[64], copies = new Object[64];

    static MethodHandle handle;

    static long e0(long x) { return x * 31 ^ x >>> 7; }
    static synchronized long e1(long x) { return x + kept.length; }
    static long d0(long x) { kept[(int) x & 63] = new long[(int) x & 15]; return e0(x); }
    static long d1(long x, long a, long b, long c, long d, long e, long f, long g) {
        return e1(x) + a + b + c + d + e + f + g;
    }
    static long d2(long x) { System.arraycopy(kept, 0, copies, 0, (int) x & 31); return e0(x) + e1(x); }
    static long d3(long x) {
        try {
            return (long) handle.invokeExact(x);
        } catch (Throwable e) {
            throw new AssertionError(e);
        }
    }
    static long b0(long x) { return STEPS[(int) (x >>> 1) & 3].c0(x); }

    static long a0() {
        long sum = 0;
        for (int n = 0; n < 10_000; n++) sum += b0(n);
        return sum;
    }

    static Duration used() {
        return ProcessHandle.current().info().totalCpuDuration().get();
    }

    public static void main(String[] arguments) throws Exception {
        var type = MethodType.methodType(long.class, long.class);
        handle = MethodHandles.lookup().findStatic(Busy.class, "e0", type);
        var end = Duration.ofMillis(Integer.parseInt(arguments[0])).plus(used());
        for (int n = 1; n % 16 != 0 || used().compareTo(end) < 0; n++) a0();
    }
}
