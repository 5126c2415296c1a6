import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.atomic.AtomicLong;

/** For targets: hit() notes Java's own stack trace, and makes a numbered system call. */
public class Witness {
    static final AtomicLong numbers = new AtomicLong(0x6a617661L << 32);
    static final RandomAccessFile nothing;
    static final OutputStream log;

    /** hit() counts one call in so many, so that code gets hot and the log stays short. */
    public static int period = 1;
    static int calls;

    static {
        try {
            nothing = new RandomAccessFile("/dev/null", "r");
            log = new FileOutputStream("stacks.txt");
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    /** Of the caller. Gives the hit's number. */
    public static long note() throws IOException {
        long number = numbers.getAndIncrement();
        StackTraceElement[] stack = Thread.currentThread().getStackTrace();
        StringBuilder text = new StringBuilder().append(number);
        for (int n = 2; n < stack.length; n++) {
            StackTraceElement frame = stack[n];
            text.append('\t').append(frame.getClassName()).append('.').append(frame.getMethodName());
            text.append(';').append(frame.getFileName()).append(';').append(frame.getLineNumber());
        }
        log.write(text.append('\n').toString().getBytes(StandardCharsets.UTF_8));
        return number;
    }

    public static void hit() {
        try {
            if (++calls % period == 0) nothing.seek(note());
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    public static <T> void apply(T value, java.util.function.Consumer<T> consumer) {
        consumer.accept(value);
    }

    /** Calls back from C, by way of the C library's qsort. It needs natives.c to be loaded. */
    public static native void throughC(Runnable callback);

    /** Makes the system call from C. */
    public static native void seekInC(long number);
}
