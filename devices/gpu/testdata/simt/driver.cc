// Emulates the CUDA and HIP driver calls of package driver, for kernels that were compiled for the CPU.
// Allocations are filled with NaN and end at a guard page. There are DEVICE_COUNT devices, and a stream
// or an allocation can be used only while its own device is current.
#include <atomic>
#include <dlfcn.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "fibers.h"

namespace {

constexpr int STACK = 64 << 10, PAGE = 4096;

// ---- Fibers

extern "C" void switch_stack(void** save, void* resume);
asm(".globl switch_stack; .hidden switch_stack; switch_stack: push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15;"
    "mov %rsp, (%rdi); mov %rsi, %rsp; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret");

struct Barrier {
  int expected, arrived, phase;
};

std::recursive_mutex lock;
Block block;
bool backward;
const Function* running;
const void* argument;
void *host_stack, *stacks[1024];
bool ended[1024];
Barrier block_barrier, warp_barriers[32];
LaneWords lane_words[2][1024];

// Switches to the next thread in [first, first + count) that has not exited.
void switch_to_next(int first, int count) {
  const int from = block.current;
  do block.current += backward ? (block.current == first ? count - 1 : -1) : block.current == first + count - 1 ? 1 - count : 1;
  while (ended[block.current]);
  if (block.current != from) switch_stack(&stacks[from], stacks[block.current]);
}

void yield() { switch_to_next(0, block.threads); }

void complete_if_full(Barrier& m) {
  if (m.arrived == m.expected) {
    m.arrived = 0;
    m.phase++;
  }
}

void sync_block() {
  const int phase = block_barrier.phase;
  block_barrier.arrived++;
  complete_if_full(block_barrier);
  while (block_barrier.phase == phase) yield();
}

const LaneWords* exchange(const unsigned* words, int count) {
  const int size = running->warp_lanes;
  const int first = block.current & -size;
  Barrier& barrier = warp_barriers[first / 32];
  const int phase = barrier.phase;
  if (barrier.expected != size) {
    fputs("a warp exchanges values after one of its lanes has ended\n", stderr);
    abort();
  }
  for (int i = 0; i < count; i++) lane_words[phase % 2][block.current][i] = words[i];
  barrier.arrived++;
  complete_if_full(barrier);
  for (int iterations = 0; barrier.phase == phase; iterations++) {
    if (iterations > 1 << 22) {
      fputs("a warp's lanes have diverged\n", stderr);
      abort();
    }
    switch_to_next(first, size);
  }
  return lane_words[phase % 2] + first;
}

void fiber() {
  running->run(&block, argument);
  ended[block.current] = true;
  warp_barriers[(block.current & -running->warp_lanes) / 32].expected--;
  void* unused;
  if (--block_barrier.expected == 0) switch_stack(&unused, host_stack);
  if (block_barrier.arrived > 0) complete_if_full(block_barrier);
  yield();
}

// ---- Memory

constexpr int DEVICE_COUNT = 3;
constexpr int ERROR_INVALID_DEVICE = 101, ERROR_INVALID_CONTEXT = 201;
thread_local int current_device = -1;
std::map<void*, int> allocation_devices;
std::atomic<int> launch_counts[DEVICE_COUNT];

std::map<void*, size_t> sizes;
size_t round_to_pages(size_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE; }

char* allocate(size_t bytes, size_t alignment) {
  bytes = (bytes + alignment - 1) / alignment * alignment;
  char* base = (char*)mmap(nullptr, round_to_pages(bytes) + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(base, round_to_pages(bytes), PROT_READ | PROT_WRITE);
  char* p = (char*)memset(base + round_to_pages(bytes) - bytes, 0xff, bytes);
  std::lock_guard guard(lock);
  sizes[p] = bytes;
  return p;
}

int release(void* p) {
  std::lock_guard guard(lock);
  const size_t bytes = sizes.extract(p).mapped();
  return munmap((char*)p + bytes - round_to_pages(bytes), round_to_pages(bytes) + PAGE);
}

// ---- Launches

struct Launch {
  unsigned grid[3], block[3], shared_bytes;
  struct Stream* stream;
};

typedef std::vector<std::function<void()>> Graph;
struct Stream {
  int device;
  Graph* capture;
};

int copy_async(void* to, const void* from, size_t bytes, Stream* stream) {
  if (stream->device != current_device) return ERROR_INVALID_CONTEXT;
  memcpy(to, from, bytes);
  return 0;
}

void run_grid(const Function* function, Launch launch, const std::string& bytes) {
  std::lock_guard guard(lock);
  static char* memory = (char*)mmap(nullptr, 1024 * STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char* shared = allocate(launch.shared_bytes, 16);
  running = function;
  argument = bytes.data();
  const int width = launch.grid[0];
  const int height = launch.grid[1];
  const int threads = launch.block[0];
  for (int i = 0; i < width * height; i++) {
    backward = !backward;
    block = {i % width, i / width, width, height, threads, backward ? threads - 1 : 0, shared, exchange, sync_block, yield};
    memset(shared, 0xff, launch.shared_bytes);
    block_barrier = {threads};
    for (int t = 0; t < threads; t++) {
      void** top = (void**)(memory + (t + 1) * STACK - t % 64 * 64) - 2;
      *top = (void*)fiber;
      stacks[t] = top - 6;
      ended[t] = false;
      warp_barriers[t / 32] = {function->warp_lanes};
    }
    switch_stack(&host_stack, stacks[block.current]);
  }
  release(shared);
}

// Set by configure_emulator.
std::string architecture;
int shared_bytes;

}  // namespace

extern "C" {

void configure_emulator(const char* name, int bytes) {
  architecture = name;
  shared_bytes = bytes;
}
int get_launch_count(int device) { return launch_counts[device]; }

int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) {
  *version = 1;
  return 0;
}
int cuGetErrorString(int, const char** text) {
  *text = "rejected by the emulator";
  return 0;
}
int cuDeviceGetCount(int* count) {
  *count = DEVICE_COUNT;
  return 0;
}
int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}
int cuDeviceGetName(char* name, int size, int device) {
  snprintf(name, size, "emulator %d", device);
  return 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int) {
  const int capability = atoi(architecture.c_str() + 3);
  const std::map<int, int> values = {{16, 4}, {75, capability / 10}, {76, capability % 10}, {81, shared_bytes + 1024}, {97, shared_bytes}, {102, 1}};
  *value = values.at(attribute);
  return 0;
}
// A context is its device's ordinal plus 1.
int cuDevicePrimaryCtxRetain(long* context, int device) {
  *context = device + 1;
  return 0;
}
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }
int cuCtxSetCurrent(long context) {
  current_device = context - 1;
  return 0;
}

constexpr size_t CAPACITY = 1ull << 30;
// Each device reports a different size, so that tests can tell them apart.
int cuMemGetInfo_v2(size_t* free, size_t* total) {
  *free = *total = CAPACITY - current_device;
  return 0;
}
int cuMemAlloc_v2(void** p, size_t bytes) {
  if (current_device < 0) return ERROR_INVALID_CONTEXT;
  if (bytes > CAPACITY) return 2;
  *p = allocate(bytes, 256);
  std::lock_guard guard(lock);
  allocation_devices[*p] = current_device;
  return 0;
}
// A free synchronizes the whole context, which is an error during a stream capture.
static std::atomic<int> active_captures;
int cuMemFree_v2(void* p) {
  if (active_captures > 0) return 900;
  std::lock_guard guard(lock);
  return allocation_devices.at(p) == current_device ? release(p) : ERROR_INVALID_CONTEXT;
}
int cuMemHostAlloc(void** p, size_t bytes, unsigned) { return cuMemAlloc_v2(p, bytes); }
int cuMemHostGetDevicePointer_v2(void** p, void* host, unsigned) {
  *p = host;
  return 0;
}
int cuMemFreeHost(void* p) { return release(p); }

int cuMemGetAllocationGranularity(size_t* unit, const void*, int) {
  *unit = PAGE;
  return 0;
}
int cuMemAddressReserve(void** p, size_t bytes, size_t, void*, long) {
  *p = mmap(nullptr, bytes + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return 0;
}
int cuMemAddressFree(void* p, size_t bytes) { return munmap(p, bytes + PAGE); }
// The third word of CUmemAllocationProp starts its location: a type and a device.
int cuMemCreate(long*, size_t bytes, const int* properties, long) { return properties[3] != current_device ? ERROR_INVALID_DEVICE : bytes > CAPACITY ? 2 : 0; }
int cuMemRelease(long) { return 0; }
int cuMemMap(void*, size_t, size_t, long, long) { return 0; }
int cuMemUnmap(void* p, size_t bytes) { return mprotect(p, bytes, PROT_NONE); }
int cuMemSetAccess(void* p, size_t bytes, const void*, size_t) {
  mprotect(p, bytes, PROT_READ | PROT_WRITE);
  memset(p, 0xff, bytes);
  return 0;
}

int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) { return copy_async(to, from, bytes, stream); }
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) { return copy_async(to, from, bytes, stream); }
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) { return copy_async(to, from, bytes, stream); }
int cuMemsetD8Async(void* to, unsigned char value, size_t bytes, Stream* stream) {
  if (stream->device != current_device) return ERROR_INVALID_CONTEXT;
  memset(to, value, bytes);
  return 0;
}
int cuStreamCreate(Stream** stream, unsigned) {
  *stream = new Stream{current_device};
  return 0;
}
int cuStreamDestroy_v2(Stream* stream) {
  delete stream;
  return 0;
}
int cuStreamSynchronize(Stream*) { return 0; }

// A module is the name of a Function, a space, and the path of its library.
int cuModuleLoadData(void** module, const char* text) {
  void* library = dlopen(strchr(text, ' ') + 1, RTLD_NOW);
  *module = library ? dlsym(library, std::string(text, strchr(text, ' ')).c_str()) : nullptr;
  return *module ? 0 : (fprintf(stderr, "%s\n", dlerror()), 1);
}
int cuModuleUnload(void*) { return 0; }
int cuModuleGetFunction(void** function, void* module, const char*) {
  *function = module;
  return 0;
}
int cuFuncSetAttribute(void*, int, int) { return 0; }

int cuLaunchKernelEx(const Launch* launch, const Function* function, char** arguments, void**) {
  if (launch->stream->device != current_device) return ERROR_INVALID_CONTEXT;
  launch_counts[current_device]++;
  auto run = [function, launch = *launch, bytes = std::string(arguments[0], function->argument_bytes)] { run_grid(function, launch, bytes); };
  if (launch->grid[1] > 65535 || launch->block[0] > 1024 || launch->block[0] != function->threads || launch->shared_bytes > shared_bytes) return 1;
  if (launch->stream->capture)
    launch->stream->capture->push_back(run);
  else
    run();
  return 0;
}
int cuStreamBeginCapture_v2(Stream* stream, int) {
  active_captures++;
  stream->capture = new Graph;
  return 0;
}
int cuStreamEndCapture(Stream* stream, Graph** graph) {
  active_captures--;
  *graph = stream->capture;
  stream->capture = nullptr;
  return 0;
}
int cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, long) {
  *executable = new Graph(*graph);
  return 0;
}
int cuGraphDestroy(Graph* graph) {
  delete graph;
  return 0;
}
int cuGraphExecDestroy(Graph* graph) {
  delete graph;
  return 0;
}
int cuGraphLaunch(Graph* graph, Stream*) {
  for (auto& run : *graph) run();
  return 0;
}

// ---- HIP

const char* hipGetErrorString(int) { return "rejected by the emulator"; }
int hipSetDevice(int device) {
  current_device = device;
  return 0;
}
int hipDeviceGetAttribute(int* value, int attribute, int) {
  const std::map<int, int> values = {{16, architecture == "gfx1151"}, {63, 2}, {67, 0xff}, {68, 0xff}, {69, 0xffff}, {74, shared_bytes}};
  *value = values.at(attribute);
  return 0;
}
int hipGetDevicePropertiesR0600(char* properties, int) {
  strcpy((char*)memset(properties, 0, 1472) + 1160, architecture.c_str());
  return 0;
}
int hipModuleLaunchKernel(const Function* function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned high, unsigned deep,
                          unsigned shared, Stream* stream, char** arguments, void** extra) {
  const Launch launch = {{x, y, z}, {threads, high, deep}, shared, stream};
  return z * high * deep != 1 || extra || cuLaunchKernelEx(&launch, function, arguments, nullptr);
}

#define SAME(hip, cuda) decltype(cuda) hip __attribute__((alias(#cuda)));
SAME(hipInit, cuInit)
SAME(hipRuntimeGetVersion, cuDriverGetVersion)
SAME(hipGetDeviceCount, cuDeviceGetCount)
SAME(hipDeviceGet, cuDeviceGet)
SAME(hipDeviceGetName, cuDeviceGetName)
SAME(hipMemGetInfo, cuMemGetInfo_v2)
SAME(hipMalloc, cuMemAlloc_v2)
SAME(hipFree, cuMemFree_v2)
SAME(hipHostMalloc, cuMemHostAlloc)
SAME(hipHostGetDevicePointer, cuMemHostGetDevicePointer_v2)
SAME(hipHostFree, cuMemFreeHost)
SAME(hipMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2)
SAME(hipMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2)
SAME(hipMemsetD8Async, cuMemsetD8Async)
SAME(hipMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2)
SAME(hipStreamCreateWithFlags, cuStreamCreate)
SAME(hipStreamDestroy, cuStreamDestroy_v2)
SAME(hipStreamSynchronize, cuStreamSynchronize)
SAME(hipModuleLoadData, cuModuleLoadData)
SAME(hipModuleUnload, cuModuleUnload)
SAME(hipModuleGetFunction, cuModuleGetFunction)
SAME(hipStreamBeginCapture, cuStreamBeginCapture_v2)
SAME(hipStreamEndCapture, cuStreamEndCapture)
SAME(hipGraphInstantiateWithFlags, cuGraphInstantiateWithFlags)
SAME(hipGraphDestroy, cuGraphDestroy)
SAME(hipGraphExecDestroy, cuGraphExecDestroy)
SAME(hipGraphLaunch, cuGraphLaunch)
}
