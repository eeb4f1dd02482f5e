"""Arrays in, arrays out: the compiled core of fastcf."""

from fastcf.kernels.csr import CSR, pack

__all__ = ["CSR", "pack"]
