// Runs a step's kernels in turn, sharing the larger ones among a pool of threads.
//
// A kernel's units are independent, so results do not depend on who runs which. The caller takes
// back any part that its worker has not picked up, so a sleeping or descheduled worker delays nobody.
// The pool is our own because GNU OpenMP's does not survive fork.
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef void Kernel(void *const *table, const int64_t *slots, int64_t begin, int64_t end, void *scratch);
// A task with no kernel is an order to the runtime: `units` says which. tasks.py explains them.
typedef struct { Kernel *kernel; const int64_t *slots; int64_t units, parts, work; } Task;
enum { POINT, START, NEXT, CHOOSE, JUMP, CHAIN, TOGETHER };
typedef struct {
  const Task *tasks;
  int64_t count, threads;
  void **table;
  void *scratch;    // for the calling thread
  int64_t *ticks;   // if not null, gains the nanoseconds that each task takes
  int64_t next;     // the task to go on from
} Step;

// Long enough to stay awake through the Python between two steps of a training loop.
#define SPIN_NANOSECONDS 300000
// A loop lets Python look for signals this often, and reads the clock after this much work.
#define PAUSE_NANOSECONDS 50000000
#define WORK_PER_LOOK 200000

static struct { _Alignas(128) _Atomic(const Task *) task; void *scratch; } workers[MAX_THREADS];
static _Alignas(128) atomic_long unfinished;
static _Alignas(128) atomic_long sleepers;
static atomic_int is_taken;  // one step at a time has the pool; any other runs on its own thread
static long started = 1, alarms;
static const Step *shared_step;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t alarm_clock = PTHREAD_COND_INITIALIZER;

static int64_t now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static void run_turns(const Task *chain, const Step *step, int64_t part, int64_t parts, void *scratch);

// How many of a kernel's units come before `point`, which is counted in work from the kernel's start.
static int64_t units_before(const Task *task, int64_t point) {
  return point <= 0 ? 0 : point >= task->work ? task->units : (2 * point * task->units + task->work) / (2 * task->work);
}

// The kernels' units are laid end to end, and each thread takes an equal stretch of their work.
static void run_together(const Task *order, const Step *step, int64_t part, int64_t parts, void *scratch) {
  int64_t from = order->work * part / parts, to = order->work * (part + 1) / parts;
  for (const Task *task = order + 1; task < step->tasks + (intptr_t)step->table[order->slots[0]]; task++) {
    const int64_t begin = part ? units_before(task, from) : 0, end = part + 1 < parts ? units_before(task, to) : task->units;
    if (begin < end) task->kernel(step->table, task->slots, begin, end, scratch);
    from -= task->work, to -= task->work;
  }
}

static void run_part(const Task *task, const Step *step, int64_t part, int64_t parts, void *scratch) {
  if (!task->kernel) return (task->units == CHAIN ? run_turns : run_together)(task, step, part, parts, scratch);
  task->kernel(step->table, task->slots, task->units * part / parts, task->units * (part + 1) / parts, scratch);
}

static int try_part(long part, void *scratch) {
  if (!atomic_load_explicit(&workers[part].task, memory_order_relaxed)) return 0;
  const Task *task = atomic_exchange(&workers[part].task, NULL);
  if (!task) return 0;
  run_part(task, shared_step, part, task->parts, scratch);
  atomic_fetch_sub(&unfinished, 1);
  return 1;
}

static void sleep_until_woken(long self) {
  pthread_mutex_lock(&mutex);
  atomic_fetch_add(&sleepers, 1);
  for (const long heard = alarms; heard == alarms && !atomic_load(&workers[self].task);)
    pthread_cond_wait(&alarm_clock, &mutex);
  atomic_fetch_sub(&sleepers, 1);
  pthread_mutex_unlock(&mutex);
}

static void wake_sleepers(void) {
  if (!atomic_load(&sleepers)) return;
  pthread_mutex_lock(&mutex);
  alarms++;
  pthread_cond_broadcast(&alarm_clock);
  pthread_mutex_unlock(&mutex);
}

static void *work(void *argument) {
  const long self = (long)argument;
  for (int64_t spins = 1, idle_since = 0;; spins++) {
    if (try_part(self, workers[self].scratch)) spins = idle_since = 0;
    relax();
    if (spins % 256 != 255) continue;
    sched_yield();
    if (!idle_since) idle_since = now();
    if (now() - idle_since > SPIN_NANOSECONDS) sleep_until_woken(self), idle_since = 0;
  }
  return NULL;
}

static void forget_workers(void) {
  for (long n = 1; n < MAX_THREADS; n++) atomic_store(&workers[n].task, NULL);
  started = 1, sleepers = 0, is_taken = 0;
  pthread_mutex_init(&mutex, NULL);
  pthread_cond_init(&alarm_clock, NULL);
}

__attribute__((constructor)) static void prepare_for_fork(void) {
  pthread_atfork(NULL, NULL, forget_workers);
}

// A worker that cannot be started is no loss but speed: the caller runs its parts.
static void start_workers(long threads) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);  // signals are for Python's threads
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 8 << 20);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  for (pthread_t thread; started < threads; started++) {
    if (!workers[started].scratch) workers[started].scratch = aligned_alloc(128, SCRATCH_BYTES);
    if (workers[started].scratch) pthread_create(&thread, &attributes, work, (void *)started);
  }
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void run_shared(const Task *task, void *scratch) {
  atomic_store(&unfinished, task->parts - 1);
  for (long part = 1; part < task->parts; part++) atomic_store(&workers[part].task, task);
  wake_sleepers();
  run_part(task, shared_step, 0, task->parts, scratch);
  for (long part = task->parts - 1; part > 0; part--) try_part(part, scratch);
  for (long spins = 0; atomic_load(&unfinished); spins++) spins < 4096 ? relax() : (void)sched_yield();
}

#define NUMBER(n) ((intptr_t)table[slots[n]])

// Returns the number of the task to go on with.
static int64_t obey(const Task *task, void **table, int64_t next) {
  const int64_t *slots = task->slots;
  if (task->units == POINT) {
    for (int64_t n = 0; n < task->parts; n++, slots += 5)
      table[slots[0]] = (char *)table[slots[1]] + NUMBER(2) + NUMBER(3) * NUMBER(4);
    return next;
  }
  if (task->units == JUMP) return NUMBER(0);
  if (task->units == START) {
    const intptr_t count = table[slots[3]] ? *(const int64_t *)table[slots[3]] : NUMBER(4);
    table[slots[0]] = (void *)(NUMBER(2) < 0 ? count : -1);
    table[slots[1]] = (void *)count;
    return next;
  }
  uint32_t *const status = table[slots[1]];
  const uint8_t *const flag = table[slots[2]];
  if (status && *status != UINT32_MAX) return NUMBER(0);
  if (task->units == CHOOSE) return *flag ? next : NUMBER(3);
  if (flag ? !*flag : NUMBER(4) <= 0) return NUMBER(0);
  table[slots[3]] = (void *)(NUMBER(3) + NUMBER(5));
  table[slots[4]] = (void *)(NUMBER(4) - 1);
  if (!status || NUMBER(3) < NUMBER(6)) return next;
  *status = 0;
  return NUMBER(0);
}

// A thread's share of a chain's turns, with a table of its own. The first thread's are the ones timed.
static void run_turns(const Task *chain, const Step *step, int64_t part, int64_t parts, void *scratch) {
  void **const table = step->table, *own[(intptr_t)table[chain->slots[3]]];
  const int64_t *const slots = chain->slots, turns = NUMBER(1), repeats = NUMBER(4);
  const Task *const end = step->tasks + NUMBER(0);
  memcpy(own, table + NUMBER(2), sizeof own);
  own[2] = (char *)scratch + KERNEL_BYTES;
  for (int64_t n = 0; n < NUMBER(6); n++) own[3 + n] = table[slots[7 + n]];
  int64_t *const ticks = part ? NULL : step->ticks;
  for (int64_t turn = turns * part / parts; turn < turns * (part + 1) / parts; turn++)
    for (int64_t repeat = 0; repeat < repeats; repeat++) {
      own[0] = (void *)turn, own[1] = (void *)(NUMBER(5) < 0 ? repeats - 1 - repeat : repeat);
      for (const Task *task = chain + 1; task < end; task++) {
        const int64_t start = ticks ? now() : 0;
        if (task->kernel) task->kernel(own, task->slots, 0, task->units, scratch);
        else obey(task, own, 0);
        if (ticks) ticks[task - step->tasks] += now() - start;
      }
    }
}

// Returns whether it has only paused.
int resume_step(Step *step) {
  const int has_pool = step->threads > 1 && !atomic_exchange(&is_taken, 1);
  if (has_pool) {
    if (started < step->threads) start_workers(step->threads);
    shared_step = step;
  }
  int64_t n = step->next, work = 0, pause_at = 0;
  while (n < step->count) {
    const Task *task = &step->tasks[n++];
    if (!task->kernel && task->units == TOGETHER && step->ticks) continue;  // they are timed one by one
    if (task->kernel || task->units >= CHAIN) {
      const int64_t start = step->ticks ? now() : 0;
      if (has_pool && task->parts > 1) run_shared(task, step->scratch);
      else run_part(task, step, 0, 1, step->scratch);
      if (step->ticks) step->ticks[n - 1] += now() - start;
      if (!task->kernel) n = (intptr_t)step->table[task->slots[0]];
      continue;
    }
    n = obey(task, step->table, n);
    if (task->units != JUMP || (work += task->parts) < WORK_PER_LOOK) continue;
    work = 0;
    if (!pause_at) pause_at = now() + PAUSE_NANOSECONDS;
    else if (now() > pause_at) break;
  }
  if (has_pool) atomic_store(&is_taken, 0);
  step->next = n;
  return n < step->count;
}

int run_step(Step *step) {
  step->next = 0;
  return resume_step(step);
}
