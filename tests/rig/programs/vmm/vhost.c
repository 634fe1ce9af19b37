// SPDX-License-Identifier: MIT
/* A network load: an I/O thread feeds the kernel's vhost-net worker, which sends to a tap device.
 */
#include <fcntl.h>
#include <net/if.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/if_tun.h>
#include <linux/vhost.h>

#include "../burn.h"
#include "vmm.h"

#define TX_QUEUE 1
#define PACKETS	 256

static struct {
	_Alignas(4096) uint8_t ring[3 * 4096];
	uint8_t packet[1024]; /* a virtio header and a frame that nobody takes, all zeros */
} memory;

static struct vring ring;
static int kick, call;

static int open_tap(void)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };
	int tap = checked(open("/dev/net/tun", O_RDWR), "/dev/net/tun");
	int control = checked(socket(AF_INET, SOCK_DGRAM, 0), "socket");

	kvm_ioctl(tap, TUNSETIFF, &request);
	request.ifr_flags = IFF_UP;
	kvm_ioctl(control, SIOCSIFFLAGS, &request);
	close(control);
	return tap;
}

static void map_memory(int vhost)
{
	struct vhost_memory *table = calloc(1, sizeof(*table) + sizeof(*table->regions));

	if (!table)
		err(EXIT_FAILURE, "calloc");
	table->nregions = 1;
	table->regions[0] = (struct vhost_memory_region){ 0, sizeof(memory), (uintptr_t)&memory };
	kvm_ioctl(vhost, VHOST_SET_MEM_TABLE, table);
	free(table);
}

static void *send_packets(void *unused)
{
	eventfd_t count;

	prctl(PR_SET_NAME, "IO iothread");
	for (;;) {
		burn(2000);
		__atomic_fetch_add(&ring.avail->idx, PACKETS, __ATOMIC_RELEASE);
		checked(eventfd_write(kick, 1), "kick");
		while (__atomic_load_n(&ring.used->idx, __ATOMIC_ACQUIRE) != ring.avail->idx)
			eventfd_read(call, &count);
	}
	return NULL;
}

void vhost_start(void)
{
	int vhost = checked(open("/dev/vhost-net", O_RDWR), "/dev/vhost-net");
	uint64_t features = 0;
	pthread_t thread;

	kick = checked(eventfd(0, 0), "eventfd");
	call = checked(eventfd(0, 0), "eventfd");
	vring_init(&ring, PACKETS, memory.ring, 4096);
	for (unsigned int i = 0; i < PACKETS; i++) {
		ring.desc[i] = (struct vring_desc){ sizeof(memory.ring), sizeof(memory.packet) };
		ring.avail->ring[i] = i;
	}
	kvm_ioctl(vhost, VHOST_SET_OWNER, NULL);
	kvm_ioctl(vhost, VHOST_SET_FEATURES, &features);
	map_memory(vhost);
	kvm_ioctl(vhost, VHOST_SET_VRING_NUM, (&(struct vhost_vring_state){ TX_QUEUE, PACKETS }));
	kvm_ioctl(vhost, VHOST_SET_VRING_ADDR,
		  (&(struct vhost_vring_addr){ TX_QUEUE, 0, (uintptr_t)ring.desc,
					       (uintptr_t)ring.used, (uintptr_t)ring.avail }));
	kvm_ioctl(vhost, VHOST_SET_VRING_KICK, (&(struct vhost_vring_file){ TX_QUEUE, kick }));
	kvm_ioctl(vhost, VHOST_SET_VRING_CALL, (&(struct vhost_vring_file){ TX_QUEUE, call }));
	kvm_ioctl(vhost, VHOST_NET_SET_BACKEND,
		  (&(struct vhost_vring_file){ TX_QUEUE, open_tap() }));
	errno = pthread_create(&thread, NULL, send_packets, NULL);
	if (errno)
		err(EXIT_FAILURE, "cannot start the I/O thread");
}
