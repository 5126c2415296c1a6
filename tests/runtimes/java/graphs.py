"""Seeded random Java programs, whose methods reach one another in every way that Java has."""

import random

HEAD = """\
import java.lang.invoke.*;
import java.util.*;
import java.util.function.*;

public class Graph {
    static int sink;
    static final Object lock = new Object();
    interface Shape { void draw(); }
    static final Error ERROR = new Error();
    static void raise() { throw ERROR; }
    static void fail(Throwable e) { throw new AssertionError(e); }
    static synchronized void locked(Runnable r) { r.run(); }
    static void down(int n, Runnable r) { if (n > 0) down(n - 1, r); else r.run(); }
    static void wide(long a, double b, int c, int d, int e, int f, int g, long h, Runnable r) {
        r.run();
        sink += a + b + c + d + e + f + g + h;
    }
    static MethodHandle handle(String name) {
        try {
            var type = MethodType.methodType(void.class);
            return MethodHandles.lookup().findStatic(Graph.class, name, type);
        } catch (Exception e) { throw new AssertionError(e); }
    }
"""

# Each is the body of a method, in which `{0}` is the callee.
WAYS = [
    "{0}();",
    "{0}();",
    "((Runnable) Graph::{0})\n.run();",
    "Optional.of(1).ifPresent(x ->\n{0}());",
    "List.of(1).stream().map(x -> {{ {0}(); return x; }}).forEach(x -> sink++);",
    "new Object() {{ {{\n{0}();\n}} }};",
    "Shape[] all = {{ () -> {0}(), () -> {{\n{0}(); }}, new Shape() {{\n"
    "public void draw() {{ {0}(); }} }} }};\nall[Math.floorMod(sink++, 3)].draw();",
    "synchronized (lock) {{\n{0}();\n}}",
    "locked(Graph::{0});",
    "down(5, Graph::{0});",
    "wide(1, 2, 3, 4, 5, 6, 7, sink, Graph::{0});",
    "try {{ raise(); }} catch (Error e) {{\n{0}();\n}}",
    "try {{ HANDLE_{0}.invokeExact(); }} catch (Throwable e) {{ fail(e); }}",
    'try {{ Graph.class.getDeclaredMethod("{0}").invoke(null); }}\n'
    "catch (Exception e) {{ fail(e); }}",
    "Witness.throughC(Graph::{0});",
    "sink++;\n" * 1600 + "{0}();",  # more lines than the hook copies
    "\n" * 300 + "{0}();",
]
NAMES = ["plain", "größe", "функция", "函数", "\U00020000", "long" * 150]

TAIL = """
    public static void main(String[] arguments) throws Exception {{
        System.loadLibrary("natives");
        {0}();
        Witness.period = 397;
        for (int n = 0; n < {1}; n++)
            {0}();
        Witness.period = 1;
        Thread thread = new Thread(Graph::{0});
        thread.start();
        thread.join();
        {0}();
        Runtime.getRuntime().halt(0);
    }}
}}
"""


def random_program(seed, rounds):
    chance = random.Random(seed)
    ways = chance.sample(WAYS, len(WAYS))
    names = [f"{chance.choice(NAMES)}{n}" for n in range(len(ways))] + ["leaf"]
    parts = [HEAD, "static void leaf() { Witness.hit(); }"]
    parts += [f'static final MethodHandle HANDLE_{name} = handle("{name}");' for name in names]
    for n, way in enumerate(ways):
        statements = [way.format(names[n + 1])]
        if chance.random() < 0.3:
            statements.append(chance.choice(WAYS).format("leaf"))
        chance.shuffle(statements)
        body = "\n".join(f"{{ {each} }}" for each in statements)
        parts.append(f"static void {names[n]}() {{\n{body}\n}}")
    return "\n".join([*parts, TAIL.format(names[0], rounds)])
