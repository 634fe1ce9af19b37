// SPDX-License-Identifier: MIT
/* The VM's life: start the vCPUs, move and stop them on time, and print who they were. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "vmm.h"

#define NEVER UINT64_MAX

static struct settings settings;
static struct vm vm = { .settings = &settings };
static struct vcpu vcpus[GUEST_MAX_VCPUS];

static void on_kick(int number)
{
}

static void create_vm(void)
{
	vm.kvm = checked(open("/dev/kvm", O_RDWR), "/dev/kvm");
	vm.fd = kvm_ioctl(vm.kvm, KVM_CREATE_VM, 0);
	memory_create(&vm);
	/* With the APIC in the kernel a halted vCPU sleeps inside KVM, as under QEMU. */
	if (settings.config.halt_us)
		kvm_ioctl(vm.fd, KVM_CREATE_IRQCHIP, 0);
	for (unsigned int i = 0; i < settings.vcpus; i++)
		vcpu_create(&vcpus[i], &vm, i);
}

static void start_vcpus(void)
{
	sem_init(&vm.started, 0, 0);
	vm.running = settings.vcpus;
	for (unsigned int i = 0; i < settings.vcpus; i++)
		vcpu_start(&vcpus[i]);
	for (unsigned int i = 0; i < settings.vcpus; i++)
		checked(sem_wait(&vm.started), "sem_wait");
}

static void announce(void)
{
	const struct guest_config *config = &vm.config;

	for (unsigned int i = 0; i < config->spaces; i++)
		printf("space pid=%d cr3=%#x weight=%u\n", getpid(), config->cr3[i],
		       config->weight[i]);
	for (unsigned int i = 0; i < settings.vcpus; i++)
		printf("vcpu pid=%d index=%u tid=%d\n", getpid(), i, vcpus[i].tid);
	fflush(stdout);

	if (settings.ready_file) {
		int file = checked(creat(settings.ready_file, 0644), settings.ready_file);

		checked(dprintf(file, "%d\n", getpid()), settings.ready_file);
		close(file);
	}
}

/* False if one of `signals` came first. */
static bool sleep_until(uint64_t deadline, const sigset_t *signals)
{
	uint64_t now = now_ms();
	struct timespec left = milliseconds(deadline > now ? deadline - now : 0);

	return sigtimedwait(signals, NULL, deadline == NEVER ? NULL : &left) < 0;
}

static uint64_t earlier(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static void supervise(const sigset_t *stop_signals)
{
	uint64_t start = now_ms();
	uint64_t end = settings.duration_ms ? start + settings.duration_ms : NEVER;
	uint64_t jump = settings.tsc_jump ? start + settings.duration_ms / 2 : NEVER;
	uint64_t move = settings.migrate_ms ? start + settings.migrate_ms : NEVER;
	unsigned int moves = 0;

	while (sleep_until(earlier(end, earlier(jump, move)), stop_signals)) {
		uint64_t now = now_ms();

		if (now >= jump) {
			for (unsigned int i = 0; i < settings.vcpus; i++) {
				vcpus[i].tsc_jump = settings.tsc_jump;
				vcpu_kick(&vcpus[i]);
			}
			jump = NEVER;
		}
		if (now >= end)
			return;
		if (now >= move) {
			moves++;
			for (unsigned int i = 0; i < settings.vcpus; i++)
				pin(vcpus[i].tid, &settings.cpus, i + moves);
			move = now + settings.migrate_ms;
		}
	}
}

static void stop_vcpus(void)
{
	vm.stopping = true;
	for (unsigned int i = 0; i < settings.vcpus; i++)
		vcpu_kick(&vcpus[i]);
	for (unsigned int i = 0; i < settings.vcpus; i++) {
		pthread_join(vcpus[i].thread, NULL);
		printf("exits pid=%d index=%u all=%" PRIu64 " io=%" PRIu64 " halt=%" PRIu64 "\n",
		       getpid(), i, vcpu_statistic(&vcpus[i], "exits"),
		       vcpu_statistic(&vcpus[i], "io_exits"),
		       vcpu_statistic(&vcpus[i], "halt_exits"));
	}
}

int main(int argc, char **argv)
{
	const struct sigaction kick = { .sa_handler = on_kick };
	sigset_t stop_signals;

	parse_arguments(argc, argv, &settings);
	sigaction(SIGNAL_KICK, &kick, NULL);
	sigemptyset(&stop_signals);
	sigaddset(&stop_signals, SIGINT);
	sigaddset(&stop_signals, SIGTERM);
	sigaddset(&stop_signals, SIGNAL_DONE);
	sigprocmask(SIG_BLOCK, &stop_signals, NULL);

	create_vm();
	if (settings.vhost)
		vhost_start();
	start_vcpus();
	announce();
	supervise(&stop_signals);
	stop_vcpus();
	return EXIT_SUCCESS;
}
