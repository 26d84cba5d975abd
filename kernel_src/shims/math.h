// NVRTC has the functions built in. This adds the constants, and the overloads for integers and mixed types.
#pragma once

#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
#define MAXFLOAT 3.4028234663852886e+38f
#define INFINITY __builtin_bit_cast(decltype(0.0f), 0x7f800000)
#define HUGE_VALF __builtin_bit_cast(decltype(0.0f), 0x7f800000)
#define HUGE_VAL __builtin_bit_cast(decltype(0.0), 0x7ff0000000000000)
#define NAN __builtin_bit_cast(decltype(0.0f), 0x7fc00000)

#define __EX_JIT_UNARY_MATH(X) \
    X(acos) X(acosh) X(asin) X(asinh) X(atan) X(atanh) X(cbrt) X(ceil) X(cos) X(cosh) X(erf) X(erfc) \
    X(exp) X(exp2) X(expm1) X(fabs) X(floor) X(lgamma) X(log) X(log10) X(log1p) X(log2) X(logb) \
    X(nearbyint) X(rint) X(round) X(sin) X(sinh) X(sqrt) X(tan) X(tanh) X(tgamma) X(trunc)
#define __EX_JIT_BINARY_MATH(X) \
    X(atan2) X(copysign) X(fdim) X(fmax) X(fmin) X(fmod) X(hypot) X(nextafter) X(pow) X(remainder)
#define __EX_JIT_MATH_TESTS(X) X(isfinite) X(isinf) X(isnan) X(signbit)

// In a namespace of their own, the overloads stay out of the `using ::sqrt` with which libcu++ begins its own.
// Sources for CuPy often have their includes inside extern "C".
extern "C++" {
namespace __ex_jit_math {

// Classes, such as complex numbers and halves, bring their own overloads.
// _None is an empty pack, with which an overload gives way to a source's own template of the same name.
template <class _Result, class _T, class _U, class _V, int _NoneCount,
          bool = _NoneCount || __is_class(_T) || __is_class(_U) || __is_class(_V) || __is_union(_T) || __is_union(_U)>
struct __returns {};
template <class _Result, class _T, class _U, class _V>
struct __returns<_Result, _T, _U, _V, 0, false> { typedef _Result __type; };

#define __EX_JIT_OVERLOAD(name, result)                                                           \
    template <class _T, class... _None>                                                           \
    __device__ inline typename __returns<result, _T, int, int, sizeof...(_None)>::__type          \
    name(_T __x, _None...) { return ::name(double(__x)); }
#define __EX_JIT_UNARY(name) __EX_JIT_OVERLOAD(name, double)
#define __EX_JIT_TEST(name) __EX_JIT_OVERLOAD(name, bool)
#define __EX_JIT_BINARY(name)                                                                     \
    template <class _T, class _U, class... _None>                                                 \
    __device__ inline typename __returns<double, _T, _U, int, sizeof...(_None)>::__type           \
    name(_T __x, _U __y, _None...) { return ::name(double(__x), double(__y)); }
__EX_JIT_UNARY_MATH(__EX_JIT_UNARY)
__EX_JIT_MATH_TESTS(__EX_JIT_TEST)
__EX_JIT_BINARY_MATH(__EX_JIT_BINARY)
#undef __EX_JIT_OVERLOAD
#undef __EX_JIT_UNARY
#undef __EX_JIT_TEST
#undef __EX_JIT_BINARY

template <class _T, class _U, class _V, class... _None>
__device__ inline typename __returns<double, _T, _U, _V, sizeof...(_None)>::__type
fma(_T __x, _U __y, _V __z, _None...) { return ::fma(double(__x), double(__y), double(__z)); }

}  // namespace __ex_jit_math
}

using namespace __ex_jit_math;
