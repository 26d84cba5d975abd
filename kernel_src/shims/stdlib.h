// NVRTC has what device code can call built in: abs, labs, llabs, malloc, free.
#pragma once
#include <stddef.h>
