// SPDX-License-Identifier: MIT
#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>

#include "guest/channel_set.h"
#include "guest/libvirt.h"
#include "util/util.h"

/* An agent keeps 2 s of the past, so a VM that is found this late loses nothing. */
#define SCAN_NS (500 * NSEC_PER_MSEC)

/* A pattern finds no more than this. */
#define MAX_CHANNELS 4096

/* A channel takes two descriptors, and three quarters of the limit are left to the recorder. */
#define FILES_PER_CHANNEL 8

/*
 * A scan delays the drain, so it reads only so many names. A folder that a wildcard has found may
 * be a VMM's own, and gets a small share so that it cannot shut the others out.
 */
#define MAX_NAMES	       32768
#define MAX_NAMES_IN_SUBFOLDER 256

/* glob() passes its callbacks no context. It reads one folder at a time, the topmost first. */
static _Thread_local struct {
	unsigned int names, last_name;
	bool is_cut_short, has_failed;
} walk;

static struct channel *get_channel(struct channel_set *set, const struct channel_spec *spec)
{
	struct channel *channel = map_get(&set->channels, spec);

	if (channel && !channel->spec) {
		channel->spec = map_key(&set->channels, channel);
		channel->listener.fd = -1;
		channel->is_gone = true;
	}
	return channel;
}

void channel_set_remove(struct channel_set *set, struct channel *channel)
{
	channel_stop_listening(channel->spec, &channel->listener);
	map_remove(&set->channels, channel);
}

static int keep_listening(struct channel *channel, enum channel_links links)
{
	const struct channel_spec *spec = channel->spec;

	if (spec->kind == CHANNEL_CONNECT || spec->is_pattern ||
	    channel_is_listening(spec, &channel->listener))
		return 0;
	channel_stop_listening(spec, &channel->listener);
	channel->error = channel_listen(spec, links, &channel->listener);
	return channel->error;
}

int channel_set_choose(struct channel_set *set, const struct channel_spec *specs, size_t count,
		       const struct channel_spec **failed)
{
	struct channel *channel;

	/* A new channel counts as gone until all have been opened. */
	for (size_t i = 0; i < count; i++) {
		int err;

		channel = get_channel(set, &specs[i]);
		if (!channel)
			return -ENOMEM;
		err = channel->is_gone ? keep_listening(channel, CHANNEL_ANY_LINKS) : 0;
		if (err && err != -ENOENT) {
			*failed = &specs[i];
			return err;
		}
	}
	map_for_each(&set->channels, channel) {
		channel->is_gone = true;
		channel->origin = NULL;
		channel->read_at = (struct timespec){};
	}
	for (size_t i = 0; i < count; i++) {
		channel = map_find(&set->channels, &specs[i]);
		channel->is_gone = false;
		channel->origin = channel;
	}
	set->scan_time = 0;
	return 0;
}

/* Raises the soft limit on open files only as far as needed, since children inherit it. */
static bool make_room(size_t channels)
{
	rlim_t needed = channels * FILES_PER_CHANNEL;
	struct rlimit limit;

	if (channels > MAX_CHANNELS || getrlimit(RLIMIT_NOFILE, &limit))
		return false;
	return needed <= limit.rlim_cur ||
	       !setrlimit(RLIMIT_NOFILE, &(struct rlimit){ needed, limit.rlim_max });
}

static int add_found(struct channel_set *set, struct channel *origin,
		     const struct channel_spec *spec)
{
	struct channel *channel;

	if (!map_find(&set->channels, spec) && !make_room(map_count(&set->channels) + 1)) {
		origin->is_overfull = true;
		return 0;
	}
	channel = get_channel(set, spec);
	if (!channel)
		return -ENOMEM;
	if (channel->is_gone)
		channel->origin = origin;
	channel->is_gone = false;
	return 0;
}

/* Returns whether a file that fits the pattern stands for a channel, or a negative errno. */
static int spec_of_match(const struct channel_spec *pattern, const char *match,
			 struct channel_spec *ret)
{
	const char *name = pattern->kind == CHANNEL_LISTEN ? strrchr(pattern->path, '/') : "";
	struct stat file;

	if (pattern->kind == CHANNEL_LIBVIRT)
		return libvirt_find_channel(match, ret);
	*ret = *pattern;
	ret->is_pattern = false;
	memset(ret->path, 0, sizeof(ret->path));
	if (snprintf(ret->path, sizeof(ret->path), "%s%s", match, name) >= (int)sizeof(ret->path))
		return false;
	if (lstat(match, &file))
		return false;
	return pattern->kind == CHANNEL_LISTEN ? S_ISDIR(file.st_mode) : S_ISSOCK(file.st_mode);
}

static void *walk_open(const char *path)
{
	DIR *folder = opendir(path);

	walk.last_name =
		min_u64(walk.names ? walk.names + MAX_NAMES_IN_SUBFOLDER : MAX_NAMES, MAX_NAMES);
	walk.has_failed |= !folder;
	return folder;
}

static struct dirent *walk_read(void *folder)
{
	struct dirent *entry = readdir(folder);

	if (entry && walk.names >= walk.last_name) {
		walk.is_cut_short = true;
		return NULL;
	}
	walk.names += entry != NULL;
	return entry;
}

static void walk_close(void *folder)
{
	closedir(folder);
}

/* libvirt replaces a status file by renaming another, which changes the folder. */
static bool is_unchanged(struct channel *pattern)
{
	struct timespec before = pattern->read_at;
	struct stat folder;

	pattern->read_at = (struct timespec){};
	/* File times are coarse, so a second change might not show in a recent one. */
	if (pattern->spec->kind != CHANNEL_LIBVIRT || stat(pattern->spec->path, &folder) ||
	    folder.st_ctime + 1 >= time(NULL))
		return false;
	pattern->read_at = folder.st_ctim;
	return before.tv_sec == folder.st_ctim.tv_sec && before.tv_nsec == folder.st_ctim.tv_nsec;
}

static int follow_pattern(struct channel_set *set, struct channel *origin)
{
	const struct channel_spec *spec = origin->spec;
	struct channel_spec found;
	struct channel *channel;
	char pattern[PATH_MAX];
	glob_t matches = { .gl_opendir = walk_open,
			   .gl_readdir = walk_read,
			   .gl_closedir = walk_close,
			   .gl_stat = stat,
			   .gl_lstat = lstat };
	int err = 0;

	if (is_unchanged(origin))
		return 0;
	map_for_each(&set->channels, channel)
		channel->is_gone |= channel != origin && channel->origin == origin;
	snprintf(pattern, sizeof(pattern), "%s%s", spec->path,
		 spec->kind == CHANNEL_LIBVIRT ? "/*.xml" : "");
	if (spec->kind == CHANNEL_LISTEN)
		*strrchr(pattern, '/') = '\0';
	walk = (typeof(walk)){};
	origin->is_overfull = false;
	/* With no match, it gives the text itself, which may be a name with a bracket in it. */
	if (glob(pattern, GLOB_NOCHECK | GLOB_ALTDIRFUNC, NULL, &matches) == GLOB_NOSPACE)
		err = -ENOMEM;
	for (size_t i = 0; i < matches.gl_pathc && !err; i++) {
		int fits = spec_of_match(spec, matches.gl_pathv[i], &found);

		walk.has_failed |= fits < 0;
		if (fits > 0)
			err = add_found(set, origin, &found);
	}
	globfree(&matches);
	origin->is_overfull |= walk.is_cut_short;
	/* What was missed must not have to wait for a change of the folder. */
	if (walk.has_failed || origin->is_overfull)
		origin->read_at = (struct timespec){};
	return err;
}

int channel_set_scan(struct channel_set *set, uint64_t now)
{
	struct channel *channel;

	if (now < set->scan_time)
		return 0;
	set->scan_time = now + SCAN_NS;
	map_for_each(&set->channels, channel) {
		if (!channel->is_gone && channel->spec->is_pattern && follow_pattern(set, channel))
			return -ENOMEM;
	}
	/* An error is left in .error. It is one VM's, and must not end the recording. */
	map_for_each(&set->channels, channel) {
		if (!channel->is_gone)
			(void)keep_listening(channel, CHANNEL_SAFE_LINKS);
	}
	return 0;
}

void channel_set_init(struct channel_set *set)
{
	*set = (struct channel_set){ MAP_OF(struct channel_spec, struct channel) };
}

void channel_set_done(struct channel_set *set)
{
	struct channel *channel;

	map_for_each(&set->channels, channel)
		channel_set_remove(set, channel);
	map_clear(&set->channels);
}
