/* SPDX-License-Identifier: MIT */
/* A small KVM VMM for tests. Its functions exit when they fail. */
#ifndef RIG_VMM_H
#define RIG_VMM_H

#include <linux/kvm.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/ioctl.h>

#include "../guest.h"
#include "../workload.h"

/* Brings a vCPU's thread out of the guest. */
#define SIGNAL_KICK SIGUSR1
/* Tells the main thread that the last vCPU has ended. */
#define SIGNAL_DONE SIGUSR2

#define kvm_ioctl(fd, request, argument) checked(ioctl(fd, request, argument), #request)

struct settings {
	const char *guest, *ready_file;
	unsigned int vcpus, duration_ms, migrate_ms, tsc_khz;
	unsigned int io_sleep_ms, io_spin_ms;
	struct list cpus;
	bool vhost;
	bool sets_tsc_offset;
	int64_t tsc_offset, tsc_jump;
	struct guest_config config;
};

struct vm {
	const struct settings *settings;
	int kvm, fd;
	uint8_t *memory;
	struct guest_config config; /* as the guest got it */
	uint64_t entry;
	bool long_mode;
	sem_t started;
	atomic_uint running;
	atomic_bool stopping, has_done_io;
};

struct vcpu {
	struct vm *vm;
	unsigned int index;
	int fd;
	struct kvm_run *run;
	pthread_t thread;
	pid_t tid;
	atomic_llong tsc_jump; /* for the thread to apply */
};

/* options.c */
void parse_arguments(int argc, char **argv, struct settings *settings);

/* memory.c */
void memory_create(struct vm *vm);

/* vhost.c */
void vhost_start(void);

/* vcpu.c */
void vcpu_create(struct vcpu *vcpu, struct vm *vm, unsigned int index);
void vcpu_start(struct vcpu *vcpu);
void vcpu_kick(struct vcpu *vcpu);
uint64_t vcpu_statistic(const struct vcpu *vcpu, const char *name);

#endif
