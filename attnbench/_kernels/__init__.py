"""Our own attention kernels. Most modules import Triton, so backends import them only when they load.

Triton reads annotations. Arguments of jitted functions are `tensor` or `constexpr`, as objects and never as strings:
`int` would cost a stride its alignment, and with it the pipelining, and the interpreter would miss "constexpr".
"""
