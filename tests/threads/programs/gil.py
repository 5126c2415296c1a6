"""Python's threads in known places. It prints their ids by name, as JSON.

At "hold", one thread blocks while it has the GIL. At "knot", that is on a mutex whose holder then
wants the GIL.
"""

import ctypes
import json
import os
import queue
import sys
import threading
import time

releasing, keeping = ctypes.CDLL(None), ctypes.PyDLL(None)
mutex = ctypes.create_string_buffer(64)
orders = queue.Queue()
has_mutex = threading.Event()
silent, _ = os.pipe()


def descend(depth):
    if depth:
        return descend(depth - 1)
    return os.read(silent, 1)


def reader():
    descend(3)


def waiter():
    threading.Event().wait()


def keeper():
    if orders.get() == "knot":
        keeping.pthread_mutex_lock(mutex)
    keeping.pause()


def asker():
    releasing.pthread_mutex_lock(mutex)
    has_mutex.set()
    sys.stdin.readline()
    orders.put(sys.argv[1])
    while True:
        time.sleep(0.001)


threads = {each.__name__: threading.Thread(target=each) for each in (reader, waiter, keeper, asker)}
for thread in threads.values():
    thread.start()
has_mutex.wait()
print(json.dumps({name: thread.native_id for name, thread in threads.items()}), flush=True)
time.sleep(3600)
