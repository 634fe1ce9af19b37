// SPDX-License-Identifier: MIT
/* How far the analysis stays behind the trace for guests' names. test_watermark.py has the names.
 */
#include "attrib/analysis.h"
#include "support/made_host.h"
#include "util/util.h"

#define TICK	  (10 * NSEC_PER_MSEC)
#define MAX_EPOCH (100 * NSEC_PER_MSEC)
#define MAX_WAIT  (5 * NSEC_PER_SEC)
#define SILENT_VM 7

static struct made_host host;
static struct analysis *analysis;
static struct listener listener;

static void send_watermark(uint64_t time)
{
	const uint64_t vm_id = SILENT_VM;
	bool lags = time + PTWHO_GUEST_LAG_NS < host.now;

	made_put(&host,
		 (struct ptwho_record){ lags ? sizeof(vm_id) : 0, PTWHO_RECORD_GUEST_HORIZON, 0,
					PTWHO_NO_CPU, .time = time },
		 &vm_id);
}

/* With a @watermark of 0, none is sent. */
static void tick(uint64_t watermark)
{
	host.now += TICK;
	if (watermark)
		send_watermark(watermark);
	made_tick(&host);
}

/* More steps may come at @time itself, so all before it is due. */
static void assert_reached(uint64_t time)
{
	assert_int_equal(analysis_due(analysis), time - 1);
	assert_in_range(analysis_now(analysis), time - 1 - (listener.sums ? MAX_EPOCH : 0),
			time - 1);
}

/* One second with an agent that is a tick behind. Returns the last watermark. */
static uint64_t begin(bool by_epochs)
{
	listener = (struct listener){ .sums = by_epochs };
	assert_int_equal(analysis_new(&analysis), 0);
	analysis_listen(analysis, &listener);
	made_begin(&host, analysis_sink(analysis));
	made_start_cpu(&host, 0, made_thread(10, 10, "sh", 0x10000, 1));
	made_start_cpu(&host, 1, made_thread(20, 20, "db", 0x20000, 1));
	while (host.now < MADE_START + NSEC_PER_SEC)
		tick(host.now);
	assert_reached(host.now - TICK);
	return host.now - TICK;
}

static void end(void)
{
	made_stop(&host);
	assert_int_equal(analysis_finish(analysis), 0);
	assert_int_equal(analysis_now(analysis), host.now);
	analysis_free(analysis);
}

static void fall_silent(uint64_t watermark)
{
	while (host.now < watermark + MAX_WAIT) {
		tick(watermark);
		assert_reached(watermark);
	}
	while (host.now < watermark + 3 * MAX_WAIT) {
		tick(watermark);
		assert_reached(host.now - PTWHO_GUEST_LAG_NS);
	}
}

static void a_silent_agent_is_awaited_for_five_seconds_and_then_no_more(void **state)
{
	for (int by_epochs = 0; by_epochs < 2; by_epochs++) {
		fall_silent(begin(by_epochs));
		end();
	}
}

static void an_agent_that_is_heard_again_is_awaited_again(void **state)
{
	for (int by_epochs = 0; by_epochs < 2; by_epochs++) {
		fall_silent(begin(by_epochs));
		tick(host.now);
		assert_reached(host.now - TICK);
		fall_silent(host.now - TICK);
		end();
	}
}

static void a_reload_without_agents_ends_the_lag(void **state)
{
	for (int by_epochs = 0; by_epochs < 2; by_epochs++) {
		uint64_t reload;

		begin(by_epochs);
		reload = host.now;
		while (host.now < reload + 2 * MAX_WAIT) {
			/* Each part of a capture, and each chunk, states the host again. */
			if ((host.now - reload) % (30 * TICK) == 0)
				made_restate(&host);
			tick(0);
			if (host.now > reload + NSEC_PER_SEC)
				assert_reached(host.now);
		}
		end();
	}
}

static void a_reload_with_agents_still_waits_for_them(void **state)
{
	for (int by_epochs = 0; by_epochs < 2; by_epochs++) {
		uint64_t watermark = begin(by_epochs);

		made_restate(&host);
		while (host.now < watermark + NSEC_PER_SEC) {
			tick(0);
			assert_reached(watermark);
		}
		while (host.now < watermark + MAX_WAIT) {
			tick(watermark + TICK);
			assert_reached(watermark + TICK);
		}
		end();
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_silent_agent_is_awaited_for_five_seconds_and_then_no_more),
		cmocka_unit_test(an_agent_that_is_heard_again_is_awaited_again),
		cmocka_unit_test(a_reload_without_agents_ends_the_lag),
		cmocka_unit_test(a_reload_with_agents_still_waits_for_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
