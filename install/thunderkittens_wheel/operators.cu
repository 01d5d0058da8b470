// Registers ThunderKittens' attention functions as torch operators.

#include "kernel.cuh"  // written by the recipe: the kernel's path depends on the commit

#include <torch/library.h>

TORCH_LIBRARY(thunderkittens, library) {
    library.def("mha_forward", &attention_forward);
    library.def("mha_backward", &attention_backward);
}
