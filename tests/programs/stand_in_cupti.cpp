// With LIBRARY, this is as much of CUPTI as the probe uses, and writes records through NVIDIA's header. Without, it is a
// program that "launches" through it, and enters the probe as NVIDIA's driver does.
#include <cupti.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

// Lasts for the given time, and leaves a kernel's record and its call's.
extern "C" void launch(const char* name, unsigned microseconds);
// Leaves a record for each of its kernels, which last a microsecond, and its call's.
extern "C" void launch_graph(const char* name, unsigned kernels);
// Prints whether CUPTI has been used, how many kinds of record are enabled, and how many kernels have had a record.
extern "C" void print_state(long tag);
// Leaves the record of a call that began before records were enabled, which has no start.
extern "C" void end_early_call();
// Passes through the callbacks as a call of this function of the driver does.
extern "C" void call_driver(uint32_t function, const void* arguments, CUresult status);
// Leaves a kernel's record without times, as CUPTI does after a fault.
extern "C" void launch_and_lose(const char* name);
extern "C" void leave_unknown_record();
extern "C" void drop_records(size_t count);

#ifdef LIBRARY
namespace {
std::mutex& turn = *new std::mutex;
std::set<int>& enabled = *new std::set<int>;
CUpti_BuffersCallbackRequestFunc lend;
CUpti_BuffersCallbackCompleteFunc give_back;
uint8_t* buffer;
size_t size, used, dropped;
uint32_t correlation;
bool has_subscriber, has_been_used;
CUpti_CallbackFunc subscriber;
void* subscriber_data;
std::set<uint32_t>& callbacks = *new std::set<uint32_t>;
size_t kernels_recorded;
constexpr uint32_t LAUNCH_KERNEL = 307, LAUNCH_GRAPH = 514;

uint64_t now() {
  timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1'000'000'000ul + time.tv_nsec;
}

void flush() {
  if (buffer) give_back(nullptr, 0, buffer, size, used);
  buffer = nullptr;
  used = 0;
}

template <typename Record>
void leave(Record record, CUpti_ActivityKind kind) {
  size_t max_records;
  if (used + sizeof record > size) flush();
  if (!buffer) lend(&buffer, &size, &max_records);
  std::memcpy(buffer + used, &record, sizeof record);
  __atomic_store_n(reinterpret_cast<uint32_t*>(buffer + used), kind, __ATOMIC_RELEASE);
  used += sizeof record;
}

size_t size_of(const CUpti_Activity* record) {
  return record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ? sizeof(CUpti_ActivityKernel10) : sizeof(CUpti_ActivityAPI);
}
}  // namespace

#define LOCKED(...)             \
  {                             \
    std::lock_guard held(turn); \
    has_been_used = true;       \
    __VA_ARGS__;                \
    return CUPTI_SUCCESS;       \
  }

static void run(uint32_t function, const char* name, unsigned kernels, unsigned microseconds) {
  std::unique_lock held(turn);
  CUpti_ActivityAPI call{.cbid = 211, .start = now(), .processId = uint32_t(getpid()), .threadId = uint32_t(gettid())};
  call.correlationId = ++correlation;
  auto call_back = [&](CUpti_ApiCallbackSite site) {
    if (!callbacks.count(function)) return;
    CUpti_CallbackData data{.callbackSite = site, .correlationId = call.correlationId};
    held.unlock();
    subscriber(subscriber_data, CUPTI_CB_DOMAIN_DRIVER_API, function, &data);
    held.lock();
  };
  call_back(CUPTI_API_ENTER);
  call.end = now();
  for (uint64_t start = call.end; kernels--; start += microseconds * 1000ul) {
    CUpti_ActivityKernel10 kernel{.start = start, .end = start + microseconds * 1000ul, .name = name};
    kernel.correlationId = call.correlationId;
    while (now() < kernel.end) {
    }
    if (enabled.count(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)) leave(kernel, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL), kernels_recorded++;
  }
  if (enabled.count(CUPTI_ACTIVITY_KIND_RUNTIME)) leave(call, CUPTI_ACTIVITY_KIND_RUNTIME);
  call_back(CUPTI_API_EXIT);
}

void launch(const char* name, unsigned microseconds) { run(LAUNCH_KERNEL, name, 1, microseconds); }
void launch_graph(const char* name, unsigned kernels) { run(LAUNCH_GRAPH, name, kernels, 1); }

void call_driver(uint32_t function, const void* arguments, CUresult status) {
  std::unique_lock held(turn);
  CUpti_CallbackData data{.functionParams = arguments, .functionReturnValue = &status, .correlationId = ++correlation};
  if (!callbacks.count(function)) return;
  held.unlock();
  for (auto site : {CUPTI_API_ENTER, CUPTI_API_EXIT}) {
    data.callbackSite = site;
    subscriber(subscriber_data, CUPTI_CB_DOMAIN_DRIVER_API, function, &data);
  }
}

void launch_and_lose(const char* name) {
  call_driver(LAUNCH_KERNEL, nullptr, CUDA_SUCCESS);
  std::lock_guard held(turn);
  leave(CUpti_ActivityKernel10{.correlationId = correlation, .name = name}, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
}

void print_state(long tag) {
  std::lock_guard held(turn);
  std::fprintf(stderr, "state %ld: used %d, kinds %zu, recorded %zu\n", tag, has_been_used, enabled.size(), kernels_recorded);
}

void end_early_call() {
  std::lock_guard held(turn);
  leave(CUpti_ActivityAPI{.cbid = 211, .end = now()}, CUPTI_ACTIVITY_KIND_RUNTIME);
}

void leave_unknown_record() {
  std::lock_guard held(turn);
  leave(CUpti_ActivityAPI{}, CUPTI_ACTIVITY_KIND_JIT);
}

void drop_records(size_t count) {
  std::lock_guard held(turn);
  dropped += count;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* start, size_t bytes, CUpti_Activity** record) {
  uint8_t* next = *record ? reinterpret_cast<uint8_t*>(*record) + size_of(*record) : start;
  if (next >= start + bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

extern "C" CUptiResult cuptiGetVersion(uint32_t* version) LOCKED(*version = std::atoi(std::getenv("VERSION") ?: "130001"))
CUptiResult cuptiGetTimestamp(uint64_t* time) LOCKED(*time = now())
CUptiResult cuptiGetDeviceId(CUcontext, uint32_t* ordinal) LOCKED(*ordinal = 0)
CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType) LOCKED()
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) LOCKED(enabled.insert(kind))
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) LOCKED(enabled.erase(kind))
CUptiResult cuptiActivityFlushAll(uint32_t) LOCKED(flush())
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* count) LOCKED(*count = dropped, dropped = 0)
CUptiResult cuptiActivityRegisterCallbacks(decltype(lend) first, decltype(give_back) second) LOCKED(lend = first, give_back = second)
CUptiResult cuptiFinalize() LOCKED(std::fputs("finalized\n", stderr))
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) LOCKED(has_subscriber = false, callbacks.clear())
CUptiResult cuptiEnableCallback(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain, CUpti_CallbackId function)
    LOCKED(callbacks.insert(function))
CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc callback, void* data)
    LOCKED(if (has_subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED; has_subscriber = true, subscriber = callback,
           subscriber_data = data)

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t function, const char** name) {
  if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) *name = function == 211 ? "cudaLaunchKernel_v7000" : nullptr;
  else *name = function == LAUNCH_KERNEL ? "cuLaunchKernel" : function == LAUNCH_GRAPH ? "cuGraphLaunch" : nullptr;
#define NAME(known) \
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API && function == CUPTI_DRIVER_TRACE_CBID_##known) *name = #known;
  NAME(cuMemAlloc_v2) NAME(cuMemFree_v2) NAME(cuCtxSynchronize)
  return *name ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

#else
static uint8_t own_buffer[4096];
static int own_records;

static void start_own_profiler() {
  auto lend = [](uint8_t** buffer, size_t* size, size_t*) { *buffer = own_buffer, *size = sizeof own_buffer; };
  auto count = [](CUcontext, uint32_t, uint8_t* buffer, size_t, size_t used) {
    if (buffer != own_buffer) std::abort();
    for (CUpti_Activity* record = nullptr; !cuptiActivityGetNextRecord(buffer, used, &record);) own_records++;
  };
  if (cuptiActivityRegisterCallbacks(lend, count) || cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)) std::abort();
}

static void subscribe_to_another_copy() {
  void* copy = dlopen(std::getenv("OTHER_CUPTI"), RTLD_NOW);
  auto subscribe = reinterpret_cast<decltype(&cuptiSubscribe)>(dlsym(copy, "cuptiSubscribe"));
  std::fprintf(stderr, "subscribed: %d\n", subscribe(nullptr, nullptr, nullptr));
}

// Obeys each line of input, which is a command and a number, and then repeats it after "did".
static void obey_commands() {
  std::string command;
  for (long number; std::cin >> command >> number;) {
    if (command == "state") print_state(number);
    if (command == "return") end_early_call();
    if (command == "profiler") start_own_profiler();
    for (long step = 0; command == "steps" && step < number; step++) {
      nvtxRangePushA("step");
      launch("_Z7forwardv", 300);
      nvtxRangePop();
    }
    std::cout << "did " << command << " " << number << std::endl;
  }
  cuptiActivityFlushAll(0);
  std::fprintf(stderr, "own records: %d\n", own_records);
}

// Each of two threads launches 16,000 kernels of each name, and the main thread as many in graphs.
static void launch_many() {
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 2; thread++)
    threads.emplace_back([] {
      nvtxRangePushA("loop");
      for (int step = 0; step < 16'000; step++) launch("_Z7forwardv", 1), launch("_Z8backwardv", 2);
      nvtxRangePop();
    });
  threads.clear();
  print_state(0);
  for (int step = 0; step < 800; step++) launch_graph("_Z8in_graphv", 40), launch("_Z7betweenv", 1);
}

static CUdeviceptr allocate(CUdeviceptr address, size_t bytes) {
  cuMemAlloc_v2_params arguments{&address, bytes};
  call_driver(CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2, &arguments, CUDA_SUCCESS);
  return address;
}

static void allocate_and_fault() {
  allocate(1 << 30, 3000);
  cuMemFree_v2_params freed{allocate(2ul << 30, 5000)};
  call_driver(CUPTI_DRIVER_TRACE_CBID_cuMemFree_v2, &freed, CUDA_SUCCESS);
  launch("_Z7forwardv", 300);
  launch_and_lose("_Z10waited_forv");
  call_driver(CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize, nullptr, CUDA_SUCCESS);
  launch_and_lose("_Z7forwardv");
  launch_and_lose("_Z7look_upv");
  call_driver(CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize, nullptr, CUDA_ERROR_ILLEGAL_ADDRESS);
  _exit(0);
}

int main(int, char** arguments) {
  std::string mode = arguments[1];
  // Only this program's own search path has this library.
  if (mode == "open-by-name") return !dlopen("libbeside.so", RTLD_NOW);
  if (mode == "profiler-first") start_own_profiler();
  void* tool = dlopen(std::getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);
  reinterpret_cast<int (*)()>(dlsym(tool, "InitializeInjection"))();
  if (mode == "commands") return obey_commands(), 0;
  if (mode == "fault") allocate_and_fault();
  if (mode == "many") return launch_many(), 0;

  nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
  nvtxEventAttributes_t loading{.version = NVTX_VERSION, .size = sizeof loading, .messageType = NVTX_MESSAGE_TYPE_REGISTERED};
  loading.message.registered = nvtxDomainRegisterStringW(domain, L"load");
  for (int step = 0; step < 5; step++) {
    if (mode == "profiler-later" && step == 3) start_own_profiler();
    if (mode == "another-copy" && step == 3) subscribe_to_another_copy();
    nvtxDomainRangePushEx(domain, &loading);
    usleep(40'000);
    // NCCL closes its ranges in this way.
    nvtxRangePopPayload(domain, nullptr, 0);
    nvtxRangePushA("step");
    launch("_Z7forwardv", 300);
    launch("_Z8backwardv", 700);
    nvtxRangePop();
  }
  if (mode == "losses") {
    leave_unknown_record();
    drop_records(7);
    launch("last", 1);
  }
  if (mode == "quick-exit") _exit(0);
  if (mode.starts_with("profiler")) {
    cuptiActivityFlushAll(0);
    std::fprintf(stderr, "own records: %d\n", own_records);
  }
}
#endif
