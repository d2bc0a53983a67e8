// The part of driver.cpp that stands in for libraries whose device code is precompiled.

enum Type { F32, F64, F16, BF16 = 14 };

// Column-major, as it is after any transposition.
struct Matrix {
  char *data;
  int type;
  long leading;
  int is_transposed = 0;

  int bytes() const { return type == F64 ? 8 : type == F32 ? 4 : 2; }
  Matrix after(long count) const { return {data + count * bytes(), type, leading, is_transposed}; }
  char *at(long i, long j) const { return after(is_transposed ? j + i * leading : i + j * leading).data; }

  f64 get(long i, long j) const {
    void *p = at(i, j);
    if (bytes() == 2) return type == F16 ? from_f16(*(u16 *)p) : from_bf16(*(u16 *)p);
    return type == F32 ? *(f32 *)p : *(f64 *)p;
  }

  void set(long i, long j, f64 x) const {
    void *p = at(i, j);
    if (bytes() == 2) *(u16 *)p = type == F16 ? to_f16(x) : to_bf16(x);
    else if (type == F32) *(f32 *)p = x;
    else *(f64 *)p = x;
  }
};

// CuPy and headrace ask only for alpha = 1 and beta = 0.
static int multiply(long m, long n, long k, Matrix a, Matrix b, Matrix c, Matrix bias = {}) {
  std::vector<f64> left(m * k), column(m);
  for (long at = 0; at < m * k; at++) left[at] = a.get(at % m, at / m);
  for (long j = 0; j < n; j++) {
    column.assign(m, 0);
    for (long d = 0; d < k; d++) {
      const f64 factor = b.get(d, j);
      for (long i = 0; i < m; i++) column[i] += left[d * m + i] * factor;
    }
    for (long i = 0; i < m; i++) c.set(i, j, column[i] + (bias.data ? bias.get(i, 0) : -0.0));
  }
  return OK;
}

// cuBLAS, which CuPy calls op by op

API cublasCreate_v2(long *out) { ENTER; return *out = 1, OK; }
API cublasDestroy_v2() { return OK; }
API cublasSetStream_v2() { return OK; }
API cublasGetMathMode(long, int *out) { return *out = 0, OK; }

API cublasGemmStridedBatchedEx(long, int ta, int tb, int m, int n, int k, void *, char *a, int a_type,
                               int lda, long a_step, char *b, int b_type, int ldb, long b_step,
                               void *, char *c, int c_type, int ldc, long c_step, int count) {
  ENTER;
  const Matrix x{a, a_type, lda, ta}, y{b, b_type, ldb, tb}, z{c, c_type, ldc};
  for (int i = 0; i < count; i++)
    multiply(m, n, k, x.after(i * a_step), y.after(i * b_step), z.after(i * c_step));
  return OK;
}

API cublasGemmEx(long, int ta, int tb, int m, int n, int k, void *, char *a, int a_type, int lda,
                 char *b, int b_type, int ldb, void *, char *c, int c_type, int ldc) {
  ENTER;
  return multiply(m, n, k, {a, a_type, lda, ta}, {b, b_type, ldb, tb}, {c, c_type, ldc});
}

#define BATCHED(name, type)                                                                   \
  API name(long, int ta, int tb, int m, int n, int k, void *, char **a, int lda, char **b,    \
           int ldb, void *, char **c, int ldc, int count) {                                   \
    for (int i = 0; i < count; i++)                                                           \
      multiply(m, n, k, {a[i], type, lda, ta}, {b[i], type, ldb, tb}, {c[i], type, ldc});     \
    return OK;                                                                                \
  }
BATCHED(cublasSgemmBatched, F32)
BATCHED(cublasDgemmBatched, F64)

// cuBLASLt. Descriptors are the real library's, and are read back from it.

template <class T> static T attribute(const char *getter, void *descriptor, int number) {
  static void *real = dlopen("libcublasLt.so.13", RTLD_NOW | RTLD_NOLOAD);
  T value;
  size_t written;
  auto get = (int (*)(void *, int, void *, size_t, size_t *))dlsym(real, getter);
  if (get(descriptor, number, &value, sizeof value, &written)) abort();
  return value;
}
#define OF_LAYOUT(T, layout, n) attribute<T>("cublasLtMatrixLayoutGetAttribute", layout, n)
#define OF_PRODUCT(T, n) attribute<T>("cublasLtMatmulDescGetAttribute", product, n)

API cublasLtCreate(long *out) { ENTER; return *out = 1, OK; }

API cublasLtMatmulAlgoGetHeuristic(long, long, long, long, long, long, long, int, char *out, int *found) {
  ENTER;
  return memset(out, 0, 96), *found = 1, OK;
}

API cublasLtMatmul(long, void *product, void *, char *a, void *a_layout, char *b, void *b_layout,
                   void *, char *, void *, char *d, void *d_layout, void *, void *, size_t,
                   Stream *stream) {
  ENTER;
  enum { TYPE, ROWS = 2, COLUMNS, LEADING, BATCH, BATCH_STEP };
  enum { TRANSA = 3, TRANSB, EPILOGUE = 7, BIAS, WITH_BIAS = 4 };
  const int ta = OF_PRODUCT(int, TRANSA), tb = OF_PRODUCT(int, TRANSB);
  const long m = OF_LAYOUT(long, d_layout, ROWS), n = OF_LAYOUT(long, d_layout, COLUMNS);
  const long k = OF_LAYOUT(long, a_layout, ta ? ROWS : COLUMNS);
  for (int i = 0; i < OF_LAYOUT(int, d_layout, BATCH); i++) {
    const auto matrix = [&](char *data, void *layout, int flag) {
      const Matrix first{data, OF_LAYOUT(int, layout, TYPE), OF_LAYOUT(long, layout, LEADING), flag};
      return first.after(i * OF_LAYOUT(long, layout, BATCH_STEP));
    };
    const Matrix x = matrix(a, a_layout, ta), y = matrix(b, b_layout, tb), z = matrix(d, d_layout, 0);
    const Matrix bias{OF_PRODUCT(int, EPILOGUE) == WITH_BIAS ? OF_PRODUCT(char *, BIAS) : 0, z.type};
    CHECK(submit(stream, [=] { return multiply(m, n, k, x, y, z, bias); }));
  }
  return OK;
}

// NCCL, for one rank, whose every collective is a copy

static int pass_on(char *from, char *to, size_t count, int type, Stream *stream) {
  const size_t bytes = count * std::vector{1, 1, 4, 4, 8, 8, 2, 4, 8, 2}[type];
  return cudaMemcpyAsync(to, from, bytes, 3, stream);
}

extern "C" const char *ncclGetErrorString() { return cudaGetErrorString(); }
API ncclGetVersion(int *out) { return *out = 22707, OK; }
API ncclGetUniqueId(char *out) { return memset(out, 1, 128), OK; }
API ncclCommInitRankConfig(long *out, int ranks) { ENTER; return *out = 1, ranks == 1 ? OK : 4; }
API ncclCommGetAsyncError(long, int *out) { return calls[__func__]++, *out = planted[__func__], OK; }

API ncclAllGather(char *from, char *to, size_t count, int type, long, Stream *stream) {
  return pass_on(from, to, count, type, stream);
}

API ncclAllReduce(char *from, char *to, size_t count, int type, int, long, Stream *stream) {
  ENTER;
  return pass_on(from, to, count, type, stream);
}

API ncclBroadcast(char *from, char *to, size_t count, int type, int, long, Stream *stream) {
  return pass_on(from, to, count, type, stream);
}
