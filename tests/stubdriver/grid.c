// Runs a grid on the CPU, block by block. If its kernel synchronises, each thread is a fiber.
#include <fenv.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>

#include "ptx.h"

// A thread keeps every PTX register on its stack, and a large pack of kernels has tens of thousands.
enum { MAX_THREADS = 1024, STACK_BYTES = 1 << 20, ABSENT_LANE = 0x7fffdead };
enum State { READY, AT_BARRIER, IN_WARP_EXCHANGE, FINISHED };

struct Place place;
char *shared_memory;
static const char *first_problem;
static const struct Kernel *kernel;
static void **arguments, *scheduler;
static char *stacks;
static struct { void *stack; enum State state; u32 offered, tid[3]; } fibers[MAX_THREADS];
static struct { u32 present, values[32]; } exchange;  // of the warp that is running

void switch_stacks(void **old, void *new);
__asm__("switch_stacks: push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov %rsi, %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");

void fault(const char *problem) { first_problem = first_problem ?: problem; }

static void suspend(enum State state, u32 offered) {
  fibers[place.thread].state = state, fibers[place.thread].offered = offered;
  switch_stacks(&fibers[place.thread].stack, scheduler);
}

void barrier(void) { suspend(AT_BARRIER, 0); }

u32 shuffle(u32 value, u32 lane) {
  suspend(IN_WARP_EXCHANGE, value);
  return exchange.values[lane];
}

u32 ballot(u32 vote) {
  u32 votes = 0;
  suspend(IN_WARP_EXCHANGE, vote);
  for (int lane = 0; lane < 32; lane++) votes |= (u32)!!exchange.values[lane] << lane;
  return votes & exchange.present;
}

static f32 factor(char kind, u32 word, int part) {
  return kind == 't' ? from_f32(word & ~0x1fffu) : (kind == 'f' ? from_f16 : from_bf16)(word >> 16 * part);
}

// Each lane's registers are put where the PTX ISA's "Matrix Fragments" has them, and the matrices multiplied.
void mma(char kind, f32 sums[4], const u32 words[6]) {
  u32 a[16][8], b[8][8];
  for (int n = 0; n < 6; n++) {
    suspend(IN_WARP_EXCHANGE, words[n]);
    if (~exchange.present) fault("an mma that not all of a warp reaches");
    for (int lane = 0; lane < 32; lane++)
      if (n < 4) a[lane / 4 + n % 2 * 8][lane % 4 + n / 2 * 4] = exchange.values[lane];
      else b[lane % 4 + n % 2 * 4][lane / 4] = exchange.values[lane];
  }
  for (int n = 0, lane = place.thread % 32; n < 4; n++)
    for (int k = 0; k < 8; k++)
      for (int part = 0; part < (kind == 't' ? 1 : 2); part++)
        sums[n] += factor(kind, a[lane / 4 + n / 2 * 8][k], part) * factor(kind, b[k][lane % 4 * 2 + n % 2], part);
}

static void fiber(void) {
  kernel->entry(arguments);
  suspend(FINISHED, 0);
}

static void unravel(u64 number, const u32 *sizes, u32 *coordinates) {
  for (int axis = 0; axis < 3; number /= sizes[axis++]) coordinates[axis] = number % sizes[axis];
}

static void become(u32 thread) {
  place.thread = thread;
  memcpy(place.tid, fibers[thread].tid, sizeof place.tid);
}

// Runs one warp's threads as far as the next barrier.
static void run_warp(u32 first, u32 end) {
  do {
    for (u32 t = first; t < end; t++)
      if (fibers[t].state == READY) become(t), switch_stacks(&scheduler, fibers[t].stack);
    exchange.present = 0;
    for (u32 lane = 0, t = first; lane < 32; lane++, t++) {
      const u32 is_present = t < end && fibers[t].state == IN_WARP_EXCHANGE;
      exchange.values[lane] = is_present ? fibers[t].offered : ABSENT_LANE;
      if (is_present) exchange.present |= 1u << lane, fibers[t].state = READY;
    }
  } while (exchange.present);
}

static void run_block(u32 threads) {
  memset(shared_memory, 0xff, kernel->shared_bytes);
  for (u32 t = 0; t < threads; t++) {
    void **stack = (void **)(stacks + (t + 1L) * STACK_BYTES - t % 64 * 64) - 8;
    stack[6] = fiber;  // where switch_stacks returns to, above the six registers that it pops
    fibers[t].stack = stack, fibers[t].state = READY;
  }
  for (int waiting = 1; waiting;) {
    for (u32 t = 0; t < threads; t += 32) run_warp(t, t + 32 < threads ? t + 32 : threads);
    waiting = 0;
    for (u32 t = 0; t < threads; t++)
      if (fibers[t].state == AT_BARRIER) fibers[t].state = READY, waiting = 1;
  }
}

// `sizes` are the grid's and then a block's. Returns what went wrong, if anything did.
const char *run_grid(const struct Kernel *launched, void **passed, const u32 sizes[6]) {
  if (!stacks) {
    const int access = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    stacks = mmap(0, MAX_THREADS * STACK_BYTES, access, flags, -1, 0);
    // PTX keeps shared addresses in 32 bits.
    shared_memory = mmap(0, 2 * SHARED_BYTES, access, flags | MAP_32BIT, -1, 0);
  }
  memcpy(place.nctaid, sizes, sizeof place.nctaid), memcpy(place.ntid, sizes + 3, sizeof place.ntid);
  kernel = launched, arguments = passed, first_problem = 0;
  const u32 threads = sizes[3] * sizes[4] * sizes[5];
  for (u32 t = 0; t < threads; t++) unravel(t, place.ntid, fibers[t].tid);
  for (u64 block = 0; block < (u64)sizes[0] * sizes[1] * sizes[2]; block++) {
    unravel(block, place.nctaid, place.ctaid);
    if (kernel->synchronizes) run_block(threads);
    else for (u32 t = 0; t < threads; t++) become(t), kernel->entry(arguments);
  }
  return first_problem;
}

f32 from_f16(u16 bits) { return PUN(u16, _Float16, bits); }
u16 to_f16(f64 x) { return x != x ? 0x7fff : PUN(_Float16, u16, x); }

u16 to_bf16(f64 x) {
  u32 bits = to_f32(x);
  // Rounding to odd on the way avoids rounding twice.
  if ((f32)x != x && !isinf((f32)x)) bits = (bits - (fabs((f32)x) > fabs(x))) | 1;
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

f64 rounded(char operation, char mode, int bits, f64 a, f64 b, f64 c) {
  fesetround(mode == 'z' ? FE_TOWARDZERO : mode == 'm' ? FE_DOWNWARD : FE_UPWARD);
  volatile f64 x = a, y = b, result = operation == '+'   ? x + y
                                      : operation == '-' ? x - y
                                      : operation == '*' ? x * y
                                      : operation == '/' ? x / y
                                                         : fma(x, y, c);
  if (bits == 32) result = (f32)result;
  fesetround(FE_TONEAREST);
  return result;
}
