import triton
import triton.language as tl


@triton.jit
def calls_what_is_missing(x):
    x = x + 1
    return tl.no_such_function(x)  # fault: missing_in_helper


@triton.jit
def adds_unequal_shapes(x):
    return x + tl.zeros([32], tl.float32)  # fault: shapes_in_helper
