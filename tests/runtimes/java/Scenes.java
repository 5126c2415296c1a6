import java.io.*;
import java.lang.ref.WeakReference;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;

/** Each scene is a public method, which the first argument names. */
public class Scenes {
    static long sink;

    public static void main(String[] arguments) throws Exception {
        Scenes.class.getMethod(arguments[0]).invoke(null);
        Runtime.getRuntime().halt(0);
    }

    static class Animal {
        int legs() { return 4; }
    }

    static class Bird extends Animal {
        int legs() { return 2; }
    }

    static Animal animal = new Animal();

    /** The test keeps this from being inlined, so that its callers' frames are older ones. */
    static void surprise(boolean now) throws Exception {
        if (now) {
            Witness.hit();
            animal = (Animal) Class.forName("Scenes$Bird").getDeclaredConstructor().newInstance();
            Witness.hit();
        }
    }

    static void inner(boolean now) throws Exception {
        sink += animal.legs();
        surprise(now);
        if (now) Witness.hit();
    }

    static void outer(boolean now) throws Exception {
        inner(now);
    }

    /** The second subclass of Animal invalidates compiled code that is on the stack. */
    public static void deoptimization() throws Exception {
        for (int n = 0; n <= 30_000; n++) outer(n == 30_000);
    }

    static void patch(byte[] code, byte[] old, int at, int value) {
        String text = new String(code, StandardCharsets.ISO_8859_1);
        code[text.lastIndexOf(new String(old, StandardCharsets.ISO_8859_1)) + at] += value;
    }

    static class Loader extends ClassLoader {
        Runnable define(byte[] code) throws Exception {
            return (Runnable) defineClass(null, code, 0, code.length).getConstructor().newInstance();
        }
    }

    /** Only one of a method's name, its file and a line differs from the round before. */
    public static void unloading() throws Exception {
        byte[] original = Scenes.class.getResourceAsStream("Victim.class").readAllBytes();
        for (int n = 0; n < 24; n++) {
            byte[] code = original.clone();
            patch(code, "methodA".getBytes(), 6, n / 3);
            patch(code, "Victim.java".getBytes(), 0, -(n + 1) / 3);
            patch(code, new byte[] {0, 2, 0, 0, 0, 7, 0, 3, 0, 8}, 5, (n + 2) / 3);
            Runnable victim = new Loader().define(code);
            victim.run();
            Witness.period = 600;
            for (int calls = 0; calls < 600; calls++) victim.run();
            Witness.period = 1;
            var type = new WeakReference<>(victim.getClass());
            victim = null;
            System.gc();
            if (type.get() != null) throw new AssertionError("it was not unloaded");
        }
    }

    /** Each return after the yield leaves fewer frames in the heap. */
    static void descend(int depth, long a, long b, long c, long d, long e, long f, long g) {
        if (depth == 0) Thread.yield();
        else if (depth % 3 == 0) Witness.apply(depth - 1, x -> descend(x, a, b, c, d, e, f, g));
        else descend(depth - 1, b, c, d, e, f, g, a);
        if (depth % 7 == 5) {
            if (depth == 12) Witness.apply(2, x -> descend(x, a, b, c, d, e, f, g));
            Thread.yield();
        }
        Witness.hit();
    }

    /** A virtual thread if this Java has them. */
    public static void threads() throws Exception {
        Runnable work = () -> {
            Witness.hit();
            descend(30, 1, 2, 3, 4, 5, 6, 7);
            System.gc();
            Witness.period = 101;
            for (int n = 0; n < 1500; n++) descend(30, 1, 2, 3, 4, 5, 6, 7);
        };
        Thread thread = new Thread(work);
        if (Runtime.version().feature() < 21) thread.start();
        else thread = (Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, work);
        thread.join();
    }

    static void seekInC() {
        try {
            Witness.seekInC(Witness.note());
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    /** The first hit comes from a library that has only just been loaded. */
    public static void newLibrary() {
        System.loadLibrary("natives");
        Witness.throughC(() -> Witness.throughC(Scenes::seekInC));
    }

    /** Says that it is ready, and plays newLibrary() for each byte of its input. */
    public static void onRequest() throws Exception {
        System.out.println("ready");
        while (System.in.read() >= 0) newLibrary();
    }

    static native void seekOnGarbage(long number, int seed);

    static void garbage(int depth, int seed) throws IOException {
        if (depth > 0) garbage(depth - 1, seed);
        else seekOnGarbage(Witness.note(), seed);
    }

    public static void garbage() throws Exception {
        System.loadLibrary("natives");
        for (int seed = 0; seed < 1500; seed++) garbage(8, seed);
    }
}
