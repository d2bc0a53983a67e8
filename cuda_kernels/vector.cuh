// Neighbouring elements that are loaded or stored together, up to 16 bytes at a time.
#pragma once

template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T at[N];
};

template <int N, class T>
SCALAR Vector<T, N> load_vector(const T *from) { return *(const Vector<T, N> *)from; }

template <int N, class T>
SCALAR void store_vector(T *to, const Vector<T, N> &value) { *(Vector<T, N> *)to = value; }
