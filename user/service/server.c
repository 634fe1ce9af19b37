// SPDX-License-Identifier: MIT
#include <libgen.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "service/capture_dir.h"
#include "service/client.h"
#include "service/protocol.h"
#include "service/server.h"
#include "service/thread.h"

struct client {
	struct collector *collector;
	int fd; /* the server closes it, so that its number is not reused too early */
	pthread_t thread;
	struct watcher watcher;
	bool is_watching;
	atomic_int *watchers; /* the server's */
	atomic_bool in_snapshot, gone;
};

struct server {
	struct collector *collector;
	struct sockaddr_un address;
	int fd;
	struct client *clients[SERVER_MAX_CLIENTS];
	atomic_int watchers;
};

static int answer(int fd, int error)
{
	struct message message = { PROTOCOL_VERSION, .error = -error };

	return protocol_send(fd, &message, sizeof(message));
}

static int send_view(struct client *client)
{
	struct view view;
	int err = monitor_view(collector_monitor(client->collector), &client->watcher, &view);

	if (err)
		return answer(client->fd, err);
	err = answer(client->fd, 0);
	if (!err)
		err = protocol_send_view(client->fd, &view,
					 collector_health(client->collector).recorder.reach);
	view_done(&view);
	return err;
}

static int watch(struct client *client)
{
	if (client->is_watching)
		return send_view(client);
	client->is_watching = true;
	if (++*client->watchers > SERVER_MAX_WATCHERS)
		return answer(client->fd, -EUSERS) ?: -EUSERS;
	return protocol_set_patience(client->fd, 0) ?: send_view(client);
}

static int send_snapshot(struct client *client, enum request_kind kind)
{
	struct snapshot_file file = {};
	int err;

	client->in_snapshot = true;
	if (kind == REQUEST_TRIGGER)
		err = triggers_request(collector_triggers(client->collector), &file);
	else
		err = collector_snapshot(client->collector, &file);
	err = answer(client->fd, err);
	if (!err)
		err = protocol_send(client->fd, &file, sizeof(file));
	client->in_snapshot = false;
	return err;
}

static int serve_request(struct client *client)
{
	struct message request;
	int err = protocol_receive(client->fd, &request, sizeof(request));

	if (err)
		return err;
	if (request.version != PROTOCOL_VERSION || request.kind > REQUEST_PING)
		return answer(client->fd, -EPROTO) ?: -EPROTO;
	if (request.kind == REQUEST_PING)
		return answer(client->fd, 0);
	return request.kind == REQUEST_VIEW ? watch(client) : send_snapshot(client, request.kind);
}

static void *serve(void *argument)
{
	struct client *client = argument;

	thread_become_worker("ptwho-client");
	/* Only a watcher may be idle. Anyone else loses its place. */
	(void)protocol_set_patience(client->fd, PROTOCOL_PATIENCE_SECONDS);
	while (!serve_request(client))
		;
	*client->watchers -= client->is_watching;
	monitor_unwatch(collector_monitor(client->collector), &client->watcher);
	client->gone = true;
	shutdown(client->fd, SHUT_RDWR);
	return NULL;
}

static int dismiss(struct client **place, uint64_t deadline)
{
	struct client *client = *place;
	int err = thread_join(client->thread, deadline);

	if (err)
		return err;
	close(client->fd);
	free(client);
	*place = NULL;
	return 0;
}

static struct client **free_place(struct server *server)
{
	struct client **found = NULL;

	for (int i = 0; i < SERVER_MAX_CLIENTS; i++) {
		if (server->clients[i] && server->clients[i]->gone)
			(void)dismiss(&server->clients[i], INT64_MAX);
		if (!server->clients[i])
			found = &server->clients[i];
	}
	return found;
}

static int admit(struct server *server, int fd)
{
	struct client **place = free_place(server), *client;
	socklen_t size = sizeof(struct ucred);
	struct ucred peer;
	int err;

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) ||
	    (peer.uid && peer.uid != geteuid()))
		return -EACCES;
	if (!place)
		return -EUSERS;
	client = calloc(1, sizeof(*client));
	if (!client)
		return -ENOMEM;
	client->collector = server->collector;
	client->fd = fd;
	client->watchers = &server->watchers;
	err = pthread_create(&client->thread, NULL, serve, client);
	if (err)
		free(client);
	else
		*place = client;
	return -err;
}

void server_accept(struct server *server)
{
	int fd = accept4(server->fd, NULL, NULL, SOCK_CLOEXEC);
	int err = fd < 0 ? 0 : admit(server, fd);

	if (err) {
		(void)answer(fd, err);
		close(fd);
	}
}

int server_fd(const struct server *server)
{
	return server->fd;
}

static int clear_the_way(const struct sockaddr_un *address)
{
	struct sockaddr_un parent = *address;
	struct stat status;
	int fd;

	if (lstat(address->sun_path, &status)) {
		fd = open_own_directory(dirname(parent.sun_path));
		return fd < 0 ? fd : close(fd);
	}
	if (!S_ISSOCK(status.st_mode))
		return -ENOTSOCK;
	fd = client_connect(address->sun_path);
	if (fd == -ECONNREFUSED)
		return unlink(address->sun_path) ? -errno : 0;
	if (fd < 0)
		return fd;
	close(fd);
	return -EADDRINUSE;
}

/* bind() gives the path the socket's mode, so after fchmod() no other user can ever connect. */
static int listen_at(const struct sockaddr_un *address)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), err;

	if (fd < 0)
		return -errno;
	if (!fchmod(fd, 0600) && !bind(fd, (const struct sockaddr *)address, sizeof(*address)) &&
	    !listen(fd, SERVER_MAX_CLIENTS))
		return fd;
	err = -errno;
	close(fd);
	return err;
}

int server_open(const char *path, struct collector *collector, struct server **ret)
{
	struct server *server = calloc(1, sizeof(*server));
	int result = server ? protocol_address(path, &server->address) : -ENOMEM;

	if (!result)
		result = clear_the_way(&server->address);
	if (!result)
		result = listen_at(&server->address);
	if (result < 0) {
		free(server);
		return result;
	}
	server->collector = collector;
	server->fd = result;
	*ret = server;
	return 0;
}

int server_close(struct server *server, uint64_t deadline)
{
	int err = 0;

	if (!server)
		return 0;
	(void)unlink(server->address.sun_path);
	close(server->fd);
	for (int i = 0; i < SERVER_MAX_CLIENTS; i++) {
		if (!server->clients[i])
			continue;
		/* A client whose snapshot is being written should still get its path. */
		shutdown(server->clients[i]->fd,
			 server->clients[i]->in_snapshot ? SHUT_RD : SHUT_RDWR);
		err = dismiss(&server->clients[i], deadline) ?: err;
	}
	/* A thread that is stuck will yet use .watchers. */
	if (!err)
		free(server);
	return err;
}
