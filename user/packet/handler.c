// SPDX-License-Identifier: MIT
/* The table of callbacks, and the stock handlers. */
#include "packet/handler.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "util/sized.h"

#define SLOT(kind) (HANDLER_MIN_SIZE + (kind) * sizeof(ptwho_packet_fn *))

_Static_assert(SLOT(PTWHO_PACKET_KINDS) == sizeof(struct ptwho_packet_handler),
	       "a handler ends in one callback for each kind");

ptwho_packet_fn *handler_callback(const struct ptwho_packet_handler *handler, unsigned int kind)
{
	ptwho_packet_fn *callback = NULL;

	if (SLOT(kind + 1) <= handler->size)
		memcpy(&callback, (const char *)handler + SLOT(kind), sizeof(callback));
	return callback;
}

int ptwho_packet_handler_set(struct ptwho_packet_handler *handler, enum ptwho_packet_kind kind,
			     ptwho_packet_fn *callback)
{
	unsigned int first = kind, end = first + 1;

	if (!handler || first > PTWHO_PACKET_KINDS)
		return -EINVAL;
	if (kind == PTWHO_PACKET_KINDS) {
		first = 0;
		end = PTWHO_PACKET_KINDS;
	}
	if (SLOT(first + 1) > handler->size)
		return -EINVAL;

	for (unsigned int i = first; i < end && SLOT(i + 1) <= handler->size; i++)
		memcpy((char *)handler + SLOT(i), &callback, sizeof(callback));
	return 0;
}

static int copy_handler(struct ptwho_packet_handler *to, struct ptwho_packet_handler *stock,
			ptwho_packet_fn *for_every_kind)
{
	stock->size = sizeof(*stock);
	if (for_every_kind)
		(void)ptwho_packet_handler_set(stock, PTWHO_PACKET_KINDS, for_every_kind);
	return sized_write(to, stock, sizeof(*stock), HANDLER_MIN_SIZE);
}

static int count_start(void *user, const struct ptwho_packet_context *context)
{
	*(struct ptwho_packet_counter *)user = (struct ptwho_packet_counter){ 0 };
	return 0;
}

static int count_packet(void *user, const struct ptwho_packet_context *context,
			const struct ptwho_packet *packet)
{
	((struct ptwho_packet_counter *)user)->packets[packet->kind]++;
	return 0;
}

int ptwho_packet_counter_handler(struct ptwho_packet_counter *counter,
				 struct ptwho_packet_handler *handler)
{
	struct ptwho_packet_handler stock = { .user = counter, .start = count_start };

	return counter ? copy_handler(handler, &stock, count_packet) : -EINVAL;
}

struct ptwho_packet_counter *handler_counter(const struct ptwho_packet_handler *handler)
{
	for (unsigned int kind = 0; kind < PTWHO_PACKET_KINDS; kind++)
		if (handler_callback(handler, kind) != count_packet)
			return NULL;
	return handler->user;
}

static int log_line(const struct ptwho_packet_logger *logger, uint64_t offset, const char *name,
		    const char *text)
{
	char line[32 + PTWHO_PACKET_TEXT_BYTES];

	(void)snprintf(line, sizeof(line), "%08" PRIx64 "  %-*s%s", offset, *text ? 9 : 0, name,
		       text);
	return logger->write(logger->user, line);
}

static int log_error(void *user, const struct ptwho_packet_context *context,
		     enum ptwho_packet_error error)
{
	return log_line(user, context->offset, "error",
			error == PTWHO_PACKET_BAD_OPCODE ? "bad opcode" : "bad payload");
}

static int log_packet(void *user, const struct ptwho_packet_context *context,
		      const struct ptwho_packet *packet)
{
	char text[PTWHO_PACKET_TEXT_BYTES];

	ptwho_packet_format(packet, text);
	return log_line(user, context->offset, ptwho_packet_name(packet->kind), text);
}

int ptwho_packet_logger_handler(struct ptwho_packet_logger *logger,
				struct ptwho_packet_handler *handler)
{
	struct ptwho_packet_handler stock = { .user = logger, .error = log_error };

	return logger && logger->write ? copy_handler(handler, &stock, log_packet) : -EINVAL;
}

static int note_failure(struct ptwho_packet_combiner *combiner,
			const struct ptwho_packet_handler *handler, int result)
{
	if (result)
		combiner->failed = handler;
	return result;
}

static int combine_start(void *user, const struct ptwho_packet_context *context)
{
	struct ptwho_packet_combiner *combiner = user;
	const struct ptwho_packet_handler *both[] = { combiner->first, combiner->second };
	int result = 0;

	combiner->failed = NULL;
	for (int i = 0; i < 2 && !result; i++)
		if (both[i]->start)
			result = note_failure(combiner, both[i],
					      both[i]->start(both[i]->user, context));
	return result;
}

static int combine_error(void *user, const struct ptwho_packet_context *context,
			 enum ptwho_packet_error error)
{
	struct ptwho_packet_combiner *combiner = user;
	const struct ptwho_packet_handler *both[] = { combiner->first, combiner->second };
	int result = 0;

	for (int i = 0; i < 2 && !result; i++)
		if (both[i]->error)
			result = note_failure(combiner, both[i],
					      both[i]->error(both[i]->user, context, error));
	return result;
}

static int combine_packet(void *user, const struct ptwho_packet_context *context,
			  const struct ptwho_packet *packet)
{
	struct ptwho_packet_combiner *combiner = user;
	const struct ptwho_packet_handler *both[] = { combiner->first, combiner->second };
	int result = 0;

	for (int i = 0; i < 2 && !result; i++) {
		ptwho_packet_fn *callback = handler_callback(both[i], packet->kind);

		if (callback)
			result = note_failure(combiner, both[i],
					      callback(both[i]->user, context, packet));
	}
	return result;
}

int ptwho_packet_combiner_handler(struct ptwho_packet_combiner *combiner,
				  struct ptwho_packet_handler *handler)
{
	struct ptwho_packet_handler stock = {
		.size = sizeof(stock),
		.user = combiner,
		.start = combine_start,
		.error = combine_error,
	};
	struct ptwho_packet_handler first, second;
	int err;

	/* A combiner that had itself as .first or .second would recurse without end. */
	if (!combiner || combiner->first == handler || combiner->second == handler)
		return -EINVAL;
	err = sized_read(&first, sizeof(first), combiner->first, HANDLER_MIN_SIZE);
	if (!err)
		err = sized_read(&second, sizeof(second), combiner->second, HANDLER_MIN_SIZE);
	if (err)
		return err;

	/* A kind that neither listens to stays unset, so that the decoder can skip it. */
	for (unsigned int kind = 0; kind < PTWHO_PACKET_KINDS; kind++)
		if (handler_callback(&first, kind) || handler_callback(&second, kind))
			(void)ptwho_packet_handler_set(&stock, kind, combine_packet);
	return copy_handler(handler, &stock, NULL);
}
