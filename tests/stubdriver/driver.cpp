// The CUDA runtime, the driver, cuBLAS and a one-rank NCCL, as far as CuPy and headrace call them.
// Streams run at once. A function that ignores its last parameters does not declare them.
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

extern "C" {
#include "ptx.h"
const char *run_grid(const Kernel *, void **, const u32 *);
const char *(*build_module)(const char *ptx);  // returns the path of a shared library
}

enum Status {
  OK, INVALID_VALUE, OUT_OF_MEMORY, INVALID_DEVICE = 101, INVALID_PTX = 218, INVALID_HANDLE = 400,
  NOT_FOUND = 500, MISALIGNED = 716, NOT_WHILE_CAPTURING = 900, CAPTURE_INVALIDATED, NOT_ISOLATED = 905
};
using Work = std::function<int()>;
using Graph = std::vector<Work>;
struct Capture { Graph graph; bool is_open = true, is_invalid = false; };
struct Stream { std::shared_ptr<Capture> capture; };
struct Event { std::shared_ptr<Capture> capture; bool is_recorded = false; };
struct Module { void *library; std::shared_ptr<bool> is_loaded; };
struct Function { const Kernel *kernel; std::shared_ptr<bool> is_loaded; };
using Blocks = std::map<const char *, size_t>;

// Never destroyed, since CuPy makes calls while the process exits.
static auto &lock = *new std::recursive_mutex;
static auto &calls = *new std::map<std::string, long>, &planted = *new std::map<std::string, long>;
static auto &device = *new Blocks, &pinned = *new Blocks;
static thread_local Capture *own_capture;
static const size_t CAPACITY = 4L << 30;
static int sticky_status;

#define API extern "C" int
#define ENTER                  \
  std::lock_guard guard(lock); \
  calls[__func__]++;           \
  if (int status = planted[__func__] ?: sticky_status) return status
#define CHECK(call) if (int status = call) return status

extern "C" long count_calls(const char *name) { return calls[name]; }
extern "C" void plant(const char *name, int status) { planted[name] = status; }
extern "C" void reset_context() { sticky_status = OK; }

// Streams, events and graphs

static Capture *capture_of(Stream *stream) {  // 0, 1 and 2 are the default streams
  return (size_t)stream > 2 && stream->capture && stream->capture->is_open ? &*stream->capture : 0;
}

static int refuse_during(Capture *capture) {
  return capture ? capture->is_invalid = true, NOT_WHILE_CAPTURING : OK;
}

// As on a GPU, a fault shows in a later call, and in all after that.
static int submit(Stream *stream, Work work) {
  if (Capture *capture = capture_of(stream))
    return capture->graph.push_back(work), capture->is_invalid ? CAPTURE_INVALIDATED : OK;
  return sticky_status = work(), OK;
}

API cudaStreamCreateWithPriority(Stream **out) { ENTER; return *out = new Stream, OK; }
API cudaStreamDestroy(Stream *stream) { return delete stream, OK; }
API cudaStreamSynchronize(Stream *stream) { ENTER; return refuse_during(capture_of(stream)); }
API cudaStreamQuery(Stream *stream) { ENTER; return refuse_during(capture_of(stream)); }
API cudaDeviceSynchronize() { ENTER; return refuse_during(own_capture); }
API cudaEventCreateWithFlags(Event **out) { ENTER; return *out = new Event, OK; }
API cudaEventDestroy(Event *event) { return delete event, OK; }
API cudaEventQuery() { ENTER; return OK; }
API cudaEventSynchronize() { ENTER; return OK; }

API cudaEventRecord(Event *event, Stream *stream) {
  ENTER;
  return *event = {capture_of(stream) ? stream->capture : nullptr, true}, OK;
}

API cudaEventElapsedTime(float *out, Event *start, Event *end) {
  return *out = 0, start->is_recorded && end->is_recorded && !start->capture ? OK : INVALID_HANDLE;
}

API cudaStreamWaitEvent(Stream *stream, Event *event) {
  ENTER;
  if (event->capture && !event->capture->is_open) return INVALID_VALUE;
  if (event->capture) stream->capture = event->capture;
  return !event->capture && event->is_recorded && refuse_during(capture_of(stream)) ? NOT_ISOLATED : OK;
}

API cudaStreamIsCapturing(Stream *stream, int *out) {
  return *out = capture_of(stream) ? 1 + stream->capture->is_invalid : 0, OK;
}

API cudaStreamBeginCapture(Stream *stream, int mode) {
  ENTER;
  CHECK(refuse_during(capture_of(stream)));
  stream->capture = std::make_shared<Capture>();
  return own_capture = mode < 2 ? &*stream->capture : 0, OK;
}

API cudaStreamEndCapture(Stream *stream, Graph **out) {
  ENTER;
  own_capture = 0, stream->capture->is_open = false;
  if (stream->capture->is_invalid) return CAPTURE_INVALIDATED;
  return *out = new Graph(std::move(stream->capture->graph)), OK;
}

API cudaGraphInstantiate(Graph **out, Graph *graph) { ENTER; return *out = new Graph(*graph), OK; }
API cudaGraphDestroy(Graph *graph) { return delete graph, OK; }
API cudaGraphExecDestroy(Graph *graph) { return delete graph, OK; }

API cudaGraphLaunch(Graph *graph, Stream *stream) {
  ENTER;
  return submit(stream, [=]() -> int {
    for (const Work &work : *graph) CHECK(work());
    return OK;
  });
}

// Memory

static size_t total(const Blocks &blocks) {
  size_t sum = 0;
  for (auto [_, bytes] : blocks) sum += bytes;
  return sum;
}

static bool holds(const Blocks &blocks, const char *at, size_t bytes = 1) {
  auto block = blocks.upper_bound(at);
  return block != blocks.begin() && (--block, at + bytes <= block->first + block->second);
}

static int allocate(Blocks &blocks, char **out, size_t bytes) {
  CHECK(refuse_during(own_capture));
  if (bytes > CAPACITY - total(blocks)) return OUT_OF_MEMORY;
  blocks[*out = (char *)aligned_alloc(512, bytes + 512)] = bytes;
  return memset(*out, 0xff, bytes), OK;
}

static int release(Blocks &blocks, char *at) {
  std::lock_guard guard(lock);
  CHECK(refuse_during(own_capture));
  return blocks.erase(at), free(at), OK;
}

extern "C" long pinned_bytes() { return total(pinned); }
API cudaMalloc(char **out, size_t bytes) { ENTER; return allocate(device, out, bytes); }
API cudaHostAlloc(char **out, size_t bytes) { ENTER; return allocate(pinned, out, bytes); }
API cudaFree(char *at) { return at ? release(device, at) : OK; }
API cudaFreeHost(char *at) { return release(pinned, at); }
API cudaMemGetInfo(size_t *free, size_t *all) { return *free = (*all = CAPACITY) - total(device), OK; }

API cudaMemcpyAsync(char *to, const char *from, size_t bytes, int kind, Stream *stream) {
  ENTER;
  const bool writes_device = kind == 1 || kind == 3, reads_device = kind == 2 || kind == 3;
  if (bytes && (writes_device > holds(device, to, bytes) || reads_device > holds(device, from, bytes)))
    return INVALID_VALUE;
  return submit(stream, [=] { return memmove(to, from, bytes), OK; });
}

API cudaMemsetAsync(char *at, int value, size_t bytes, Stream *stream) {
  ENTER;
  return submit(stream, [=] { return memset(at, value, bytes), OK; });
}

API cudaMemcpy(char *to, char *from, size_t n, int kind) { return cudaMemcpyAsync(to, from, n, kind, 0); }
API cudaMemset(char *at, int value, size_t bytes) { return cudaMemsetAsync(at, value, bytes, 0); }

struct PointerAttributes { int type, device; const char *on_device, *on_host; };
API cudaPointerGetAttributes(PointerAttributes *out, const char *at) {
  ENTER;
  return *out = {holds(device, at) ? 2 : holds(pinned, at), 0, at, 0}, OK;
}

// The device: an H100

extern "C" const char *cudaGetErrorName(int status) { return strdup(std::to_string(status).c_str()); }
extern "C" const char *cudaGetErrorString() { return "from the stub driver"; }
API cuGetErrorName(int status, const char **out) { return *out = cudaGetErrorName(status), OK; }
API cuGetErrorString(int, const char **out) { return *out = cudaGetErrorString(), OK; }
API cudaGetLastError() { return OK; }
API cudaDriverGetVersion(int *out) { return *out = 13000, OK; }
API cudaGetDeviceCount(int *out) { return *out = 1, OK; }
API cudaGetDevice(int *out) { return *out = 0, OK; }
API cuCtxGetDevice(int *out) { return *out = 0, OK; }
API cuCtxGetCurrent(long *out) { return *out = 1, OK; }
API cudaSetDevice(int number) { return number ? INVALID_DEVICE : OK; }

API cudaGetDeviceProperties(char *out) {
  enum { WARP_AT = 308, MAJOR_AT = 360 };
  return strncpy(out, "stub driver", 900), out[WARP_AT] = 32, out[MAJOR_AT] = 9, OK;
}

API cudaDeviceGetAttribute(int *out, int attribute) {
  enum { MAX_THREADS = 1, SHARED = 8, WARP = 10, CLOCK = 13, PROCESSORS = 16, MEMORY_CLOCK = 36, BUS = 37, MAJOR = 75 };
  std::map<int, int> known = {
      {MAX_THREADS, 1024}, {SHARED, SHARED_BYTES}, {WARP, 32}, {PROCESSORS, 132}, {MAJOR, 9},
      {CLOCK, 1980000}, {MEMORY_CLOCK, 2619000}, {BUS, 5120}};
  return *out = known[attribute], OK;
}

// Modules, whose images hold PTX

API cuModuleLoadData(Module **out, const char *ptx) {
  const char *path;  // Python runs signal handlers on its main thread, where they would be lost here
  std::thread([&] { path = build_module(ptx); }).join();
  ENTER;
  CHECK(refuse_during(own_capture));
  void *library = path ? dlopen(path, RTLD_NOW) : 0;
  return library ? *out = new Module{library, std::make_shared<bool>(true)}, OK : INVALID_PTX;
}

API cuModuleLoad(Module **out, const char *path) {
  std::string ptx;
  std::getline(std::ifstream(path), ptx, '\0');
  return cuModuleLoadData(out, ptx.c_str());
}

API cuModuleUnload(Module *module) {
  std::lock_guard guard(lock);
  calls[__func__]++, *module->is_loaded = false, dlclose(module->library), delete module;
  return OK;
}

API cuModuleGetFunction(Function **out, Module *module, const char *name) {
  auto *kernel = (const Kernel *)dlsym(module->library, (std::string("kernel_") + name).c_str());
  return kernel ? *out = new Function{kernel, module->is_loaded}, OK : NOT_FOUND;
}

API cuFuncGetAttribute(int *out, int attribute, Function *function) {
  return *out = attribute ? 0 : function->kernel->max_threads, OK;
}

API cuLaunchKernel(Function *function, u32 gx, u32 gy, u32 gz, u32 bx, u32 by, u32 bz, u32 shared,
                   Stream *stream, const char **arguments) {
  ENTER;
  const Kernel *kernel = function->kernel;
  if (bx * by * bz > kernel->max_threads || gx >> 31 || (gy | gz) >> 16 ||
      kernel->shared_bytes + shared > SHARED_BYTES)
    return INVALID_VALUE;
  std::vector<std::vector<char>> copies;
  for (const u32 *bytes = kernel->parameter_bytes; *bytes; bytes++, arguments++)
    copies.emplace_back(*arguments, *arguments + *bytes);
  return submit(stream, [=]() mutable {
    std::vector<void *> addresses;
    for (auto &copy : copies) addresses.push_back(copy.data());
    const u32 sizes[] = {gx, gy, gz, bx, by, bz};
    const char *problem =
        *function->is_loaded ? run_grid(kernel, addresses.data(), sizes) : "unloaded code";
    return problem ? fprintf(stderr, "stub driver: %s\n", problem), MISALIGNED : OK;
  });
}

#include "libraries.h"
