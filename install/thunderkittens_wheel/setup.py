"""Packs ThunderKittens' attention kernel as a wheel. The recipe copies this folder into the top of the source."""

from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

SOURCE = Path(__file__).resolve().parents[1]

NVCC_FLAGS = [
    "-std=c++20",
    "-O3",
    "--use_fast_math",
    "--expt-extended-lambda",
    "-Xcompiler=-fno-strict-aliasing",
    "-DNDEBUG",
    # The functions that take tensors, and the choice of Hopper, each under its older and its newer name.
    *("-DTORCH_COMPILE", "-DTK_COMPILE_ATTN", "-DKITTENS_HOPPER", "-DKITTENS_SM90"),
    # torch turns off conversions and operators that ThunderKittens uses.
    *("-U__CUDA_NO_HALF_OPERATORS__", "-U__CUDA_NO_HALF_CONVERSIONS__", "-U__CUDA_NO_HALF2_OPERATORS__"),
    "-U__CUDA_NO_BFLOAT16_CONVERSIONS__",
]

setup(
    name="thunderkittens",
    version="0",  # upstream has no releases; the run file records the commit
    packages=["thunderkittens"],
    ext_modules=[
        CUDAExtension(
            "thunderkittens._C",
            ["operators.cu"],
            include_dirs=[str(SOURCE / "include"), str(SOURCE / "prototype")],
            libraries=["cuda"],
            extra_compile_args={"cxx": [], "nvcc": NVCC_FLAGS},
        )
    ],
    cmdclass={"build_ext": BuildExtension},
)
