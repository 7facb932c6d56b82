// A stand-in for ROCm's PyTorch and its HIP, compiled against HIP's own header, whose "GPUs" are this processor.
//
// mock.py compiles each kernel's LLVM IR for the host, with calls of the functions below in place of AMD's
// intrinsics. Each work-item is a coroutine. The lanes of a wave take turns from one cross-lane operation to the next,
// and waves from one barrier to the next. What the operations do is from the CDNA3 Instruction Set Architecture.

#define __HIP_PLATFORM_AMD__
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { WAVE = 64, MOST_THREADS = 1024, STACK_BYTES = 512 << 10, PRINTF_BYTES = 4 << 20, DEVICES = 3 };
enum { IN_WAVE, AT_BARRIER, DONE, TRAPPED };
static const char *const ARCHS[DEVICES] = {"gfx90a:sramecc+:xnack-", "gfx942:sramecc+:xnack-", "gfx1100"};

struct ihipModuleSymbol_t {
    void (*run)(void **arguments);
    const char *name;
    int device, threads, registers, scratch_bytes;
};

// What the tests set and read.
hipFunction_t (*mock_load)(const void *image, int device);
void (*mock_print)(const void *records, uint32_t bytes);
void *mock_torch;
int mock_tensor_device = -1, mock_loads, mock_launches;
hipStream_t mock_current_streams[DEVICES], mock_last_stream;

static _Thread_local int current_device;

// ---- One work-group.

static struct {
    ucontext_t context;
    int state, turn;
} items[MOST_THREADS];
static ucontext_t scheduler;
static int item;
static uint32_t place[3], packet[16], printf_buffer[PRINTF_BYTES / 4];
static void *hidden_arguments[7] = {[3] = printf_buffer};
static hipFunction_t running;
static void **running_arguments;
// Two sets, so that a lane may offer its next value while later ones still read its last.
static uint64_t offers[2][WAVE][2];

static void stop(int state) {
    items[item].state = state;
    swapcontext(&items[item].context, &scheduler);
}

static void start(void) {
    running->run(running_arguments);
    stop(DONE);
}

// Gives what each lane of the wave has offered.
static uint64_t (*meet(uint64_t first, uint64_t second))[2] {
    uint64_t(*all)[2] = offers[items[item].turn ^= 1];
    all[item % WAVE][0] = first;
    all[item % WAVE][1] = second;
    stop(IN_WAVE);
    return all;
}

// Gives the state in which the lanes stop, which must be one.
static int run_wave(int first) {
    for (;;) {
        for (item = first; item < first + WAVE; item++) {
            swapcontext(&scheduler, &items[item].context);
            if (items[item].state == TRAPPED || items[item].state != items[first].state) return TRAPPED;
        }
        if (items[first].state != IN_WAVE) return items[first].state;
    }
}

static hipError_t run_group(int threads) {
    static char *stacks;
    if (!stacks) stacks = malloc((size_t)MOST_THREADS * STACK_BYTES);
    for (int at = 0; at < threads; at++) {
        getcontext(&items[at].context);
        items[at].context.uc_stack = (stack_t){.ss_sp = stacks + (size_t)at * STACK_BYTES, .ss_size = STACK_BYTES};
        items[at].turn = 0;
        makecontext(&items[at].context, start, 0);
    }
    do {
        for (int first = 0; first < threads; first += WAVE) {
            int state = run_wave(first);
            if (state == TRAPPED || state != items[0].state) return hipErrorLaunchFailure;
        }
    } while (items[0].state != DONE);
    return hipSuccess;
}

// ---- Intrinsics.

uint32_t mock_workitem_id_x(void) { return item; }
uint32_t mock_workgroup_id_x(void) { return place[0]; }
uint32_t mock_workgroup_id_y(void) { return place[1]; }
uint32_t mock_workgroup_id_z(void) { return place[2]; }
void *mock_dispatch_ptr(void) { return packet; }
void *mock_implicitarg_ptr(void) { return hidden_arguments; }
void mock_s_barrier(void) { stop(AT_BARRIER); }
void mock_s_waitcnt(uint32_t counts) {}
void mock_trap(void) { stop(TRAPPED); }
uint32_t mock_readlane_i32(uint32_t value, uint32_t lane) { return meet(value, 0)[lane % WAVE][0]; }
uint32_t mock_ds_bpermute(uint32_t address, uint32_t value) { return meet(value, 0)[address / 4 % WAVE][0]; }
float mock_rsq_f32(float x) { return 1 / sqrt(fpclassify(x) == FP_SUBNORMAL ? copysign(0, x) : x); }

uint32_t mock_ds_swizzle(uint32_t value, uint32_t offset) {
    if (offset >> 15) mock_trap();
    int lane = item % WAVE, and = offset & 31, or = offset >> 5 & 31, xor = offset >> 10 & 31;
    return meet(value, 0)[(lane & 32) | (((lane & and) | or) ^ xor)][0];
}

uint32_t mock_update_dpp_i32(uint32_t old, uint32_t value, uint32_t control, uint32_t rows, uint32_t banks) {
    int lane = item % WAVE, is_rotation = control > 0x120 && control <= 0x12f;
    if (rows != 15 || banks != 15 || (control > 0xff && !is_rotation)) mock_trap();
    return meet(value, 0)[is_rotation ? (lane & 48) | ((lane - control) & 15) : (lane & 60) | (control >> 2 * (lane & 3) & 3)][0];
}

uint32_t mock_perm(uint32_t s0, uint32_t s1, uint32_t selectors) {
    uint64_t bytes = (uint64_t)s0 << 32 | s1;
    uint32_t result = 0;
    for (int at = 0; at < 32; at += 8) {
        uint32_t selector = selectors >> at & 0xff, byte = selector == 12 ? 0 : 0xff;
        if (selector < 8) byte = bytes >> 8 * selector & 0xff;
        else if (selector < 12) byte *= bytes >> (16 * (selector - 8) + 15) & 1;
        result |= byte << at;
    }
    return result;
}

// LLVM calls this to round to bfloat, and GCC's library has it only from version 13 on. It comes back as a half does.
_Float16 __truncsfbf2(float x) {
    union { float value; uint32_t bits; } wide = {x};
    union { uint16_t bits; _Float16 value; } narrow = {isnan(x) ? 0x7fff : (wide.bits + 0x7fff + (wide.bits >> 16 & 1)) >> 16};
    return narrow.value;
}

static double factor(char type, uint64_t bits, int at) {
    union { uint64_t bits; int8_t i8[8]; _Float16 f16[4]; float f32; double f64; } all = {bits};
    if (type == 'b') all.bits = bits >> 16 * at << 16;
    if (type == 'x') all.bits = bits >> 32 * at & ~0x1fff;
    return type == 'i' ? all.i8[at] : type == 'h' ? (double)all.f16[at] : type == 'd' ? all.f64 : all.f32;
}

// By the formulas that AMD's Matrix Instruction Calculator gives under "Register to matrix element mapping".
void mock_mfma(char type, int edge, int depth, uint64_t a, uint64_t b, void *sums) {
    uint64_t(*all)[2] = meet(a, b);
    int lane = item % WAVE, each = depth * edge / WAVE, j = lane % edge;
    for (int gpr = 0; gpr < edge * edge / WAVE; gpr++) {
        int i = type == 'd' ? 4 * gpr + lane / 16 : 8 * (gpr / 4) + 4 * (lane / edge) + gpr % 4;
        double sum = type == 'd' ? ((double *)sums)[gpr] : type == 'i' ? 0 : ((float *)sums)[gpr];
        for (int k = 0; k < depth; k++) {
            uint64_t(*run)[2] = all + k / each * edge;
            sum = fma(factor(type, run[i][0], k % each), factor(type, run[j][1], k % each), sum);
        }
        if (type == 'd') ((double *)sums)[gpr] = sum;
        else if (type == 'i') ((uint32_t *)sums)[gpr] += (int32_t)sum;
        else ((float *)sums)[gpr] = sum;
    }
}

// ---- HIP.

const char *hipGetErrorString(hipError_t error) {
    return error == hipErrorInvalidDevice ? "invalid device ordinal" : error == hipErrorLaunchFailure ? "launch failure" : "misuse";
}

hipError_t hipGetDevice(int *device) {
    *device = current_device;
    return hipSuccess;
}

hipError_t hipSetDevice(int device) {
    if (device < 0 || device >= DEVICES) return hipErrorInvalidDevice;
    current_device = device;
    return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
    if (device < 0 || device >= DEVICES) return hipErrorInvalidDevice;
    memset(properties, 0x7f, sizeof *properties);
    strcpy(properties->gcnArchName, ARCHS[device]);
    properties->warpSize = WAVE;
    properties->multiProcessorCount = 104;
    properties->sharedMemPerBlock = 64 << 10;
    return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    mock_loads++;
    *module = (hipModule_t)mock_load(image, current_device);
    return *module ? hipSuccess : hipErrorNoBinaryForGpu;
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    *function = (hipFunction_t)module;
    return strcmp((*function)->name, name) ? hipErrorNotFound : hipSuccess;
}

hipError_t hipFuncGetAttribute(int *value, hipFunction_attribute attribute, hipFunction_t function) {
    if (attribute != HIP_FUNC_ATTRIBUTE_NUM_REGS && attribute != HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES) return hipErrorInvalidValue;
    *value = attribute == HIP_FUNC_ATTRIBUTE_NUM_REGS ? function->registers : function->scratch_bytes;
    return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned down,
                                 unsigned deep, unsigned shared_bytes, hipStream_t stream, void **arguments, void **extra) {
    static _Atomic int busy;
    if (function->device != current_device) return hipErrorInvalidDevice;
    if (threads != function->threads || down != 1 || deep != 1 || shared_bytes || extra) return hipErrorInvalidValue;
    if (!x || !y || !z || (uint64_t)x * threads >> 32) return hipErrorInvalidConfiguration;
    while (busy++) {}
    mock_launches++, mock_last_stream = stream, running = function, running_arguments = arguments;
    // An `hsa_kernel_dispatch_packet_t` has a header, four 16-bit fields and then the grid.
    packet[3] = x * threads, packet[4] = y, packet[5] = z;
    printf_buffer[0] = 0, printf_buffer[1] = PRINTF_BYTES;
    hipError_t status = hipSuccess;
    for (uint64_t group = 0; group < (uint64_t)x * y * z && !status; group++) {
        place[0] = group % x, place[1] = group / x % y, place[2] = group / x / y;
        status = run_group(threads);
    }
    if (printf_buffer[0]) mock_print(printf_buffer + 2, printf_buffer[0]);
    busy = 0;
    return status;
}

// ---- PyTorch's C interface. The rest of it is the real one's, to which this library links.

int32_t aoti_torch_get_current_cuda_stream(int32_t device, void **stream) {
    *stream = mock_current_streams[device];
    return 0;
}

static int32_t ask_torch(const char *name, void *tensor, int32_t *answer, int32_t on_gpu) {
    int32_t status = ((int32_t(*)(void *, int32_t *))dlsym(mock_torch, name))(tensor, answer);
    if (mock_tensor_device >= 0) *answer = on_gpu;
    return status;
}

int32_t aoti_torch_get_device_type(void *tensor, int32_t *type) { return ask_torch(__func__, tensor, type, 1); }
int32_t aoti_torch_get_device_index(void *tensor, int32_t *index) { return ask_torch(__func__, tensor, index, mock_tensor_device); }
