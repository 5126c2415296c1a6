"""A target that calls `work` on request, and keeps its own count."""

from pathlib import Path

SOURCE = Path(__file__).with_name("worker.c")
ENTRY = "pid$target:a.out:work:entry"


class Worker:
    def __init__(self, process):
        self.process = process
        self.pid = process.pid
        self._address = int(process.stdout.readline().split()[1], 16)

    def tell(self, command):
        print(command, file=self.process.stdin, flush=True)

    def ask(self, command=""):
        """The number that the command prints: for most, the calls made so far."""
        self.tell(command)
        return int(self.process.stdout.readline())

    def code(self, pid=None):
        """The start of `work`, as it is in the memory of the target or of its child."""
        with open(f"/proc/{pid or self.pid}/mem", "rb", buffering=0) as memory:
            memory.seek(self._address)
            return memory.read(32)

    def end(self):
        self.process.stdin.close()
        assert self.process.wait() == 0
