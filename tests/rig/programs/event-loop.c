// SPDX-License-Identifier: MIT
/* The loop of loop.h on CPU 1, woken from a signal handler on CPU 0. */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <unistd.h>

#include "loop.h"
#include "workload.h"

static sem_t asleep, woken;

static void on_signal(int number)
{
	loop_wake_all();
	sem_post(&woken);
}

static void *wake_each_round(void *unused)
{
	pin(0, &(struct list){ 1, { 0 } }, 0);
	for (int round = 0; round < LOOP_ROUNDS; round++) {
		sem_wait(&asleep);
		raise(SIGUSR1);
	}
	return NULL;
}

static void sleep_until_woken(void)
{
	sem_post(&asleep);
	sem_wait(&woken);
}

int main(void)
{
	pthread_t waker;

	printf("loop pid=%d on=%d probe=%d\n", getpid(), ptwho_marker_init(), ptwho_marker_probe());
	/* So that nothing else on its CPU lengthens a poll. */
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 10 }))
		err(EXIT_FAILURE, "sched_setscheduler");
	pin(0, &(struct list){ 1, { 1 } }, 0);
	sem_init(&asleep, 0, 0);
	sem_init(&woken, 0, 0);
	signal(SIGUSR1, on_signal);
	errno = pthread_create(&waker, NULL, wake_each_round, NULL);
	if (errno)
		err(EXIT_FAILURE, "pthread_create");
	loop_run(sleep_until_woken);
	return pthread_join(waker, NULL);
}
