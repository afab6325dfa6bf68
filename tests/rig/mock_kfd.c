/* Answers the ioctls of /dev/kfd. */
#include "mock.h"
#include <errno.h>
#include <linux/kfd_ioctl.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#define NR(name) _IOC_NR(AMDKFD_IOC_##name)

enum { MAX_QUEUES = 256, PAGE = 4096, PACKET_SIZE = 64, INVALID_PACKET = 1 };
enum { NR_AVAILABLE_MEMORY = 0x23 }; /* older headers lack it */

static struct queue {
    struct kfd_ioctl_create_queue_args args;
    pthread_t thread;
    volatile int live;
} queues[MAX_QUEUES];

/* Marks packets complete without running them. Loading a code object waits for one. */
static void *retire_packets(void *argument) {
    struct queue *queue = argument;
    volatile uint64_t *next = (void *)queue->args.read_pointer_address;
    volatile uint64_t *end = (void *)queue->args.write_pointer_address;
    while (queue->live) {
        uint64_t offset = *next * PACKET_SIZE % queue->args.ring_size;
        volatile uint16_t *header = (void *)(queue->args.ring_base_address + offset);
        if (*next >= *end || (*header & 0xff) == INVALID_PACKET) {
            usleep(200);
            continue;
        }
        int64_t *completion_signal = ((int64_t *volatile *)header)[7];
        *header = INVALID_PACKET;
        __atomic_fetch_add(next, 1, __ATOMIC_SEQ_CST);
        if (completion_signal)
            __atomic_fetch_sub(completion_signal + 1, 1, __ATOMIC_SEQ_CST);
    }
    return NULL;
}

static int create_queue(struct kfd_ioctl_create_queue_args *args) {
    static unsigned count;
    args->queue_id = __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED);
    if (args->queue_id >= MAX_QUEUES) {
        errno = ENOMEM;
        return -1;
    }
    args->doorbell_offset = 1 << 20;
    if (args->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL) {
        struct queue *queue = &queues[args->queue_id];
        queue->args = *args;
        queue->live = 1;
        pthread_create(&queue->thread, NULL, retire_packets, queue);
    }
    return 0;
}

static int destroy_queue(struct kfd_ioctl_destroy_queue_args *args) {
    struct queue *queue = &queues[args->queue_id % MAX_QUEUES];
    if (queue->live) {
        queue->live = 0;
        pthread_join(queue->thread, NULL);
    }
    return 0;
}

static int get_apertures(struct kfd_ioctl_get_process_apertures_new_args *args) {
    struct kfd_process_device_apertures *result = (void *)args->kfd_process_device_apertures_ptr;
    unsigned count = 0;
    for (int i = 0; i < gpu_count; i++) {
        if (gpus[i].open_error)
            continue;
        if (result && count < args->num_of_nodes)
            result[count] = (struct kfd_process_device_apertures){
                .lds_base = 1ULL << 48,
                .lds_limit = (1ULL << 48) + UINT32_MAX,
                .scratch_base = 2ULL << 48,
                .scratch_limit = (2ULL << 48) + UINT32_MAX,
                .gpuvm_base = 0x10000,
                .gpuvm_limit = (1ULL << 47) - 1,
                .gpu_id = gpus[i].gpu_id,
            };
        count++;
    }
    args->num_of_nodes = count;
    return 0;
}

static int get_clocks(struct kfd_ioctl_get_clock_counters_args *args) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    args->system_clock_freq = 1000000000;
    args->system_clock_counter = now.tv_sec * args->system_clock_freq + now.tv_nsec;
    args->cpu_clock_counter = args->system_clock_counter;
    args->gpu_clock_counter = args->system_clock_counter / 10;
    return 0;
}

static int allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *args) {
    args->handle = (uint64_t)args->gpu_id << 32 | next_handle();
    args->mmap_offset = PAGE;
    return 0;
}

static int map_memory(struct kfd_ioctl_map_memory_to_gpu_args *args) {
    args->n_success = args->n_devices;
    return 0;
}

static int create_event(struct kfd_ioctl_create_event_args *args) {
    static unsigned last;
    args->event_id = args->event_trigger_data = __atomic_add_fetch(&last, 1, __ATOMIC_RELAXED);
    args->event_slot_index = args->event_id % KFD_SIGNAL_EVENT_LIMIT;
    args->event_page_offset = PAGE;
    return 0;
}

static int wait_events(struct kfd_ioctl_wait_events_args *args) {
    usleep(1000);
    args->wait_result = KFD_IOC_WAIT_RESULT_TIMEOUT;
    return 0;
}

static int set_xnack(struct kfd_ioctl_set_xnack_mode_args *args) {
    if (args->xnack_enabled < 0) /* a query */
        args->xnack_enabled = 0;
    return 0;
}

int kfd_ioctl(unsigned long request, void *args) {
    switch (_IOC_NR(request)) {
    case NR(GET_VERSION):
        *(struct kfd_ioctl_get_version_args *)args = (struct kfd_ioctl_get_version_args){1, 11};
        return 0;
    case NR_AVAILABLE_MEMORY:
        *(uint64_t *)args = 1ULL << 30;
        return 0;
    case NR(GET_PROCESS_APERTURES_NEW): return get_apertures(args);
    case NR(GET_CLOCK_COUNTERS): return get_clocks(args);
    case NR(ALLOC_MEMORY_OF_GPU): return allocate(args);
    case NR(MAP_MEMORY_TO_GPU): return map_memory(args);
    case NR(UNMAP_MEMORY_FROM_GPU): return map_memory(args);
    case NR(CREATE_EVENT): return create_event(args);
    case NR(WAIT_EVENTS): return wait_events(args);
    case NR(CREATE_QUEUE): return create_queue(args);
    case NR(DESTROY_QUEUE): return destroy_queue(args);
    case NR(SET_XNACK_MODE): return set_xnack(args);
    case NR(ACQUIRE_VM):
    case NR(SET_MEMORY_POLICY):
    case NR(FREE_MEMORY_OF_GPU):
    case NR(DESTROY_EVENT):
    case NR(SET_EVENT):
    case NR(RESET_EVENT):
    case NR(SET_SCRATCH_BACKING_VA):
    case NR(SET_TRAP_HANDLER):
    case NR(UPDATE_QUEUE):
    case NR(SET_CU_MASK):
    case NR(GET_TILE_CONFIG): return 0;
    }
    return unanswered("KFD ioctl", _IOC_NR(request));
}
