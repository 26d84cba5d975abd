// CuPy puts Thrust's complex class in the global namespace. Its functions are found through their arguments.
#pragma once
#include <thrust/complex.h>

using thrust::complex;
using thrust::polar;
