"""A tenant of a GPU. It answers each line of its input with a line of JSON, and finishes its work and exits when its input ends."""

import ctypes
import json
import os
import sys
import threading
import time

if os.getpid() == 1 and ctypes.CDLL(None, use_errno=True).mount(b"proc", b"/proc", b"proc", 0, None) != 0:
    sys.exit(f"mounting /proc in a new pid namespace: {os.strerror(ctypes.get_errno())}")

import torch  # It reads /proc.

SIDE = 8192
BATCH = 20
CHUNK_MIB = 128

# A kernel that writes to an address that nothing is mapped at.
FAULTY_KERNEL = b"""
.version 6.0
.target sm_70
.address_size 64
.visible .entry fault()
{
    .reg .u64 bad;
    mov.u64 bad, 8;
    st.global.u64 [bad], bad;
    ret;
}
"""

Answer = dict[str, float]


def call_driver(name: str, *arguments: object) -> None:
    if result := getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments):
        raise RuntimeError(f"{name} returned CUDA error {result}")


def connect() -> Answer:
    """Joins MPS without creating a context, as a launcher does that counts the GPUs."""
    call_driver("cuInit", 0)
    return {}


class Tenant:
    def __init__(self) -> None:
        self.held = [torch.ones(1, device="cuda")]
        self.progress: Answer = {"tflop": 0, "seconds": 0, "wrong": 0}
        self.failure: Exception | None = None
        self.worker: threading.Thread | None = None
        self.stopping = False
        torch.cuda.synchronize()

    def ready(self) -> Answer:
        return {}

    def total(self) -> Answer:
        """Gives the VRAM that CUDA reports as the card's total."""
        return {"mib": torch.cuda.mem_get_info()[1] / 2**20}

    def fault(self) -> Answer:
        """Causes a fatal fault, and gives the error that CUDA reports for it."""
        module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
        call_driver("cuModuleLoadData", ctypes.byref(module), FAULTY_KERNEL)
        call_driver("cuModuleGetFunction", ctypes.byref(kernel), module, b"fault")
        call_driver("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
        return {"result": ctypes.CDLL("libcuda.so.1").cuCtxSynchronize()}

    def hold(self, mib: int) -> Answer:
        """Takes up to this much more VRAM, and says how much it got."""
        got = 0
        try:
            while got < mib:
                self.held.append(torch.empty(CHUNK_MIB << 20, dtype=torch.uint8, device="cuda"))
                got += CHUNK_MIB
        except torch.cuda.OutOfMemoryError:
            pass
        return {"mib": got}

    def launch(self, count: int) -> Answer:
        """Gives the mean time of a kernel that does next to nothing."""
        began = time.perf_counter()
        for _ in range(count):
            self.held[0].add_(1)
        torch.cuda.synchronize()
        return {"seconds": (time.perf_counter() - began) / count}

    def work(self) -> Answer:
        """Keeps the GPU busy from now on, with products that are checked."""
        a, b = (torch.randn(SIDE, SIDE, device="cuda", dtype=torch.float16) for _ in range(2))
        rows = a[:4].cpu().float() @ b.cpu().float()
        first = a @ b
        if not torch.allclose(first[:4].cpu().float(), rows, rtol=0.01, atol=1.0):
            raise RuntimeError("the GPU's product differs from the CPU's")
        self.worker = threading.Thread(target=self.multiply, args=(a, b, first), daemon=True)
        self.worker.start()
        return {}

    def flood(self) -> Answer:
        """Queues products from now on and never waits for one, so that it is as far ahead of the GPU as CUDA lets it be."""
        a = torch.randn(SIDE, SIDE, device="cuda", dtype=torch.float16)
        product = a @ a

        def queue() -> None:
            while not self.stopping:
                torch.matmul(a, a, out=product)
            torch.cuda.synchronize()

        self.worker = threading.Thread(target=queue, daemon=True)
        self.worker.start()
        return {}

    def multiply(self, a: torch.Tensor, b: torch.Tensor, first: torch.Tensor) -> None:
        try:
            product = torch.empty_like(first)
            while not self.stopping:
                for _ in range(BATCH):
                    torch.matmul(a, b, out=product)
                wrong = not torch.equal(product, first)
                self.progress = {
                    "tflop": self.progress["tflop"] + BATCH * 2 * SIDE**3 / 1e12,
                    "seconds": time.perf_counter(),
                    "wrong": self.progress["wrong"] + wrong,
                }
        except Exception as error:
            self.failure = error

    def report(self) -> Answer:
        """Gives the work that was done by the end of the last batch."""
        if self.failure:
            raise self.failure
        return self.progress

    def finish(self) -> None:
        """Lets the last batch end, since a client that exits with work on the GPU can hang MPS."""
        self.stopping = True
        if self.worker:
            self.worker.join()


def serve() -> None:
    tenant = None
    for line in sys.stdin:
        command, *numbers = line.split()
        try:
            if command == "connect":
                answer = connect()
            else:
                tenant = tenant or Tenant()
                answer = getattr(tenant, command)(*map(int, numbers))
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), flush=True)
    if tenant:
        tenant.finish()


serve()
