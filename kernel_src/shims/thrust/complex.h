// Thrust's own header needs the host's streams, so libcu++'s class stands in for it.
#pragma once
#include <cuda/std/complex>

namespace thrust {
using ::cuda::std::complex;
using ::cuda::std::abs; using ::cuda::std::acos; using ::cuda::std::acosh; using ::cuda::std::arg;
using ::cuda::std::asin; using ::cuda::std::asinh; using ::cuda::std::atan;
using ::cuda::std::atanh; using ::cuda::std::conj; using ::cuda::std::cos; using ::cuda::std::cosh;
using ::cuda::std::exp; using ::cuda::std::imag; using ::cuda::std::log; using ::cuda::std::log10;
using ::cuda::std::norm; using ::cuda::std::polar; using ::cuda::std::pow; using ::cuda::std::proj;
using ::cuda::std::real; using ::cuda::std::sin; using ::cuda::std::sinh; using ::cuda::std::sqrt;
using ::cuda::std::tan; using ::cuda::std::tanh;
}  // namespace thrust

// Unlike std::complex, Thrust's mixes with any number, as in `2 * z`. These stand beside the class, where
// code in any namespace finds them.
namespace cuda {
namespace std {

template <class _T, class _U>
using __ex_jit_mixed = typename enable_if<is_arithmetic<_U>::value && !is_same<_T, _U>::value,
                                          complex<decltype(_T() * _U())>>::type;

#define __EX_JIT_MIX(op)                                                                              \
    template <class _T, class _U>                                                                     \
    __device__ __ex_jit_mixed<_T, _U> operator op(const complex<_T>& __z, const _U& __x) {            \
        return __ex_jit_mixed<_T, _U>(__z) op decltype(_T() * _U())(__x);                             \
    }                                                                                                 \
    template <class _T, class _U>                                                                     \
    __device__ __ex_jit_mixed<_T, _U> operator op(const _U& __x, const complex<_T>& __z) {            \
        return decltype(_T() * _U())(__x) op __ex_jit_mixed<_T, _U>(__z);                             \
    }                                                                                                 \
    template <class _T, class _U>                                                                     \
    __device__ __ex_jit_mixed<_T, _U> operator op(const complex<_T>& __z, const complex<_U>& __w) {   \
        return __ex_jit_mixed<_T, _U>(__z) op __ex_jit_mixed<_T, _U>(__w);                            \
    }
__EX_JIT_MIX(+)
__EX_JIT_MIX(-)
__EX_JIT_MIX(*)
__EX_JIT_MIX(/)
#undef __EX_JIT_MIX

#define __EX_JIT_COMPARE(op)                                                                          \
    template <class _T, class _U, class _Mixed = __ex_jit_mixed<_T, _U>>                              \
    __device__ bool operator op(const complex<_T>& __z, const _U& __x) {                              \
        return _Mixed(__z) op _Mixed(__x);                                                            \
    }                                                                                                 \
    template <class _T, class _U, class _Mixed = __ex_jit_mixed<_T, _U>>                              \
    __device__ bool operator op(const _U& __x, const complex<_T>& __z) {                              \
        return _Mixed(__z) op _Mixed(__x);                                                            \
    }
__EX_JIT_COMPARE(==)
__EX_JIT_COMPARE(!=)
#undef __EX_JIT_COMPARE

}  // namespace std
}  // namespace cuda
