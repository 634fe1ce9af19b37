// SPDX-License-Identifier: MIT
/* top on a terminal. */
#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>
#include <wchar.h>

#include "cli/common/host_limits.h"
#include "cli/top/top.h"
#include "cli/top/top_cgroups.h"
#include "cli/top/top_stalls.h"
#include "util/date.h"
#include "util/io.h"
#include "util/map.h"
#include "util/util.h"

#define HEADING_LINES 2
#define WIDE_CELL     38 /* a CPU's number, bar and percentage, where there is room */
#define NARROW_CELL   16
#define WIDEST_CELL   200
#define DETAIL_LINES  3 /* for the sentence on the stall at the cursor */
#define ESCAPE	      0x1b
#define ESCAPE_MS     50

enum color {
	PLAIN,
	GUEST_COLOR,
	HOST_COLOR,
	LOST_COLOR
};

static const char *const help[] = {
	"Keys",
	"  v, Tab; 1, 2, 3    The next view; the tree, recent stalls, cgroups",
	"  Up, Down           Move. So do Page Up, Page Down, Home and End",
	"  Left, Right; f     Fold or unfold a branch of the tree; all branches",
	"  s or >, <; r       Sort by the next or the previous column; reverse",
	"  Space; q           Pause; quit",
	"",
	"Columns, in percent of one CPU. A wider screen has more. - is not known.",
	"  SHARE%   Its time, of that of all CPUs. For a VM, the time in its guest",
	"  CPU%     The same time. For a cgroup, with the cgroups below it",
	"  HOST%    The vCPU threads' time on the host",
	"  VMM%     The time of the VMM's other threads and of its vhost workers",
	"  COST%    All that a VM takes: CPU%, HOST% and VMM% together",
	"  STEAL%   Ready to run, and without a CPU",
	"  THROT%   The part of the steal that a cgroup's CPU quota caused",
	"  STALL    The longest that a vCPU wanted to run and was not in its guest",
	"  held by  The largest cause of the steal, and its part of the steal",
	"  OWN%     The time of a cgroup's own threads. GUEST% is a part of it",
	"",
	"Bars: # guests, | the host, ? not attributed. There is more in ptwho(1).",
};

struct list {
	int count, cursor, first_shown;
};

struct screen {
	struct top_display display;
	const char *origin;
	SCREEN *terminal;
	FILE *keyboard;
	int real_stderr;

	struct view view;
	bool has_view, is_last;
	enum top_sort sort;
	bool reversed;
	bool all_folded;
	struct map toggled;   /* the branches that are not as .all_folded says */
	struct top_tree tree; /* without the children of folded branches */
	struct top_cgroups cgroups;
	struct top_stalls recent;
	bool stalls_by_length;

	enum top_page page;
	bool shows_help;
	struct list lists[TOP_PAGES], help_list;
	int height; /* of the list that was drawn last */
};

static int clamp(int value, int least, int most)
{
	value = value > most ? most : value;
	return value < least ? least : value;
}

static int divide_up(int count, int by)
{
	return (count + by - 1) / by;
}

static bool is_folded(const struct screen *screen, uint64_t branch)
{
	return screen->all_folded != !!map_find(&screen->toggled, &branch);
}

static struct list *shown_list(struct screen *screen)
{
	return screen->shows_help ? &screen->help_list : &screen->lists[screen->page];
}

static void make_tree(struct screen *screen)
{
	struct top_tree all = top_tree_make(&screen->view, screen->sort, screen->reversed);
	struct top_tree tree = { cli_need(calloc(2 * all.count, sizeof(*tree.lines))) };

	for (const struct top_line *line = all.lines; line < all.lines + all.count; line++) {
		if (line->is_child && is_folded(screen, line->branch))
			continue;
		tree.lines[tree.count++] = *line;
		if (top_needs_note(line, COLS)) {
			tree.lines[tree.count] = *line;
			tree.lines[tree.count].is_child = true;
			tree.lines[tree.count++].is_note = true;
		}
	}
	free(all.lines);
	free(screen->tree.lines);
	screen->tree = tree;
}

static void make_lists(struct screen *screen)
{
	make_tree(screen);
	top_stalls_sort(&screen->recent, screen->stalls_by_length);
	free(screen->cgroups.lines);
	screen->cgroups = top_cgroups_make(&screen->view);
	screen->lists[TOP_TREE].count = (int)screen->tree.count;
	screen->lists[TOP_STALLS].count = (int)screen->recent.count;
	screen->lists[TOP_CGROUPS].count = (int)screen->cgroups.count;
}

/* A whole line, cut at the edge. What the locale cannot show becomes '?'. */
static void draw_line(int y, attr_t attributes, const char *text)
{
	if (move(y, 0) == ERR)
		return;
	attrset(attributes);
	hline(' ' | attributes, COLS);
	for (int x = 0; *text;) {
		wchar_t character;
		size_t size = mbrtowc(&character, text, strlen(text), &(mbstate_t){});

		if (size > MB_CUR_MAX || wcwidth(character) < 0) {
			character = L'?';
			size = size > MB_CUR_MAX ? 1 : size;
		}
		x += wcwidth(character);
		if (x > COLS)
			break;
		addnwstr(&character, 1);
		text += size;
	}
	attrset(A_NORMAL);
}

static chtype colored(char part)
{
	switch (part) {
	case BAR_GUEST:
		return part | COLOR_PAIR(GUEST_COLOR);
	case BAR_HOST:
		return part | COLOR_PAIR(HOST_COLOR);
	case BAR_LOST:
		return part | COLOR_PAIR(LOST_COLOR);
	default:
		return part;
	}
}

static void draw_summary(const struct view *view)
{
	struct top_text summary = top_format_summary(view);

	for (int x = 0; summary.text[x]; x++)
		mvaddch(1, x, colored(summary.text[x]));
}

static void draw_bar(const struct view_cpu *cpu, int y, int x, int cell, int digits)
{
	struct top_text bar = top_format_bar(cpu, cell - digits - (int)strlen("[]100% "));

	mvprintw(y, x, "%*" PRIu64 "[", digits, cpu->cpu);
	for (const char *part = bar.text; *part; part++)
		addch(colored(*part));
	printw("]%3u%%", top_busy_percent(cpu));
}

/* Where bars do not fit, a CPU is one digit: its busy tenths, in the colour of its largest part. */
static int draw_digits(const struct view *view, int most_lines, int digits)
{
	int per_line = (COLS - digits - 1) / 9 * 8, count = (int)view->cpu_count;

	if (per_line <= 0)
		return 0;
	count = clamp(count, 0, most_lines * per_line);
	for (int i = 0; i < count; i++) {
		const struct view_cpu *cpu = &view->cpus[i];
		uint64_t busy = cpu->guest + cpu->host;

		if (i % per_line == 0)
			mvprintw(HEADING_LINES + i / per_line, 0, "%*" PRIu64, digits, cpu->cpu);
		if (i % 8 == 0)
			addch(' ');
		if (cpu->lost > busy + cpu->idle)
			addch(colored(BAR_LOST));
		else
			addch(('0' + min_u64(top_busy_percent(cpu) / 10, 9)) |
			      COLOR_PAIR(cpu->guest > cpu->host ? GUEST_COLOR : HOST_COLOR));
	}
	if (count < (int)view->cpu_count)
		addch('+');
	return divide_up(count, per_line);
}

/* Draws the CPUs in at most a third of the screen. Returns how many lines it used. */
static int draw_cpus(const struct view *view)
{
	int count = (int)view->cpu_count, most_lines = LINES / 3;
	int digits, columns, rows, cell;

	if (!count || LINES < HEADING_LINES + 4)
		return 0;
	digits = snprintf(NULL, 0, "%" PRIu64, view->cpus[count - 1].cpu);
	columns = clamp(COLS / WIDE_CELL, divide_up(count, most_lines), count);
	cell = clamp(COLS / columns, 0, WIDEST_CELL);
	if (cell < NARROW_CELL || digits > 4)
		return draw_digits(view, most_lines, digits);

	rows = divide_up(count, columns);
	for (int i = 0; i < count; i++)
		draw_bar(&view->cpus[i], HEADING_LINES + i % rows, i / rows * cell, cell, digits);
	return rows;
}

/* Breaks it at spaces, into the lines from @y to before @end. */
static void draw_paragraph(int y, int end, const char *text)
{
	for (; *text && y < end; y++) {
		struct top_text line = top_clean(text);
		char *space;

		while ((int)text_width(line.text) > COLS && (space = strrchr(line.text, ' ')))
			*space = '\0';
		draw_line(y, A_NORMAL, line.text);
		text += strlen(line.text);
		text += strspn(text, " ");
	}
}

typedef struct top_text line_maker(const struct screen *screen, int nth, attr_t *attributes);

/* Draws the heading at @y, and the lines around the cursor up to before @end. */
static void draw_list(struct screen *screen, int y, int end, const char *heading,
		      line_maker *make_line)
{
	struct list *list = shown_list(screen);
	int height = clamp(end - y - 1, 1, LINES);
	int cursor = clamp(list->cursor, 0, list->count - 1);
	int first = clamp(clamp(list->first_shown, 0, list->count - height), cursor - height + 1,
			  cursor);

	draw_line(y++, A_REVERSE, heading);
	for (int i = first; i < list->count && i < first + height; i++) {
		attr_t attributes = i == cursor ? A_REVERSE : A_NORMAL;
		struct top_text line = make_line(screen, i, &attributes);

		draw_line(y++, attributes, line.text);
	}
	list->cursor = cursor;
	list->first_shown = first;
	screen->height = height;
}

static struct top_text tree_line(const struct screen *screen, int nth, attr_t *attributes)
{
	const struct top_line *line = &screen->tree.lines[nth];
	const char *mark = is_folded(screen, line->branch) ? "+ " : "- ";

	if (!line->is_child)
		*attributes |= A_BOLD;
	if (line->branch == BRANCH_LOST && line->row.time)
		*attributes |= COLOR_PAIR(LOST_COLOR);
	return top_format_line(&screen->view, line, (struct top_layout){ COLS, screen->sort },
			       line->children ? mark : "  ");
}

static struct top_text stall_line(const struct screen *screen, int nth, attr_t *attributes)
{
	const struct stall *stall = &screen->recent.stalls[nth];
	struct date_text date =
		format_exact_date((int64_t)stall->start + screen->view.host.realtime_offset);
	char *time = date.text + strlen("2026-03-01T");

	time[strlen("14:05:30.123")] = '\0';
	return top_format_stall(stall, time, COLS);
}

static struct top_text cgroup_line(const struct screen *screen, int nth, attr_t *attributes)
{
	return top_format_cgroup(&screen->view, &screen->cgroups.lines[nth], COLS);
}

static struct top_text help_line(const struct screen *screen, int nth, attr_t *attributes)
{
	if (*help[nth] != ' ')
		*attributes |= A_BOLD;
	return top_clean(help[nth]);
}

static void draw_stalls(struct screen *screen, int y)
{
	int end = LINES - 1 - (LINES - y > 3 * DETAIL_LINES ? DETAIL_LINES + 1 : 0);
	struct top_text text;

	draw_list(screen, y, end, top_format_stall_columns("TIME        ", COLS).text, stall_line);
	if (screen->recent.count) {
		text = top_describe_stall(&screen->recent.stalls[shown_list(screen)->cursor]);
		draw_paragraph(end + 1, LINES - 1, text.text);
	} else if (screen->view.host.flags & PTWHO_HOST_EXITS) {
		snprintf(text.text, sizeof(text.text),
			 "No stall of %d ms or more has been seen in the last %d minutes.",
			 TOP_LEAST_STALL_MS, TOP_RECENT_MINUTES);
		draw_paragraph(y + 1, LINES - 1, text.text);
	} else {
		draw_paragraph(y + 1, LINES - 1,
			       "The input has no VM exits and wakes, which stalls are found by.");
	}
}

static void draw_cgroups(struct screen *screen, int y)
{
	const char *why = screen->view.sums.total ? why_no_cgroups(&screen->view.host) : NULL;

	draw_list(screen, y, LINES - 1, top_format_cgroup_columns().text, cgroup_line);
	if (why)
		draw_paragraph(y + 1, LINES - 1, why);
}

static void draw_page(struct screen *screen, int y)
{
	struct top_layout layout = { COLS, screen->sort };

	if (screen->page == TOP_STALLS)
		draw_stalls(screen, y);
	else if (screen->page == TOP_CGROUPS)
		draw_cgroups(screen, y);
	else
		draw_list(screen, y, LINES - 1, top_format_columns(layout).text, tree_line);
}

static void draw_keys(struct screen *screen)
{
	const char *state = screen->is_last ? "END  " : screen->display.paused ? "PAUSED  " : "";
	const struct list *list = shown_list(screen);
	char own[80] = "v tree  ? help", text[160];

	if (screen->shows_help)
		snprintf(own, sizeof(own), "? back");
	else if (screen->page == TOP_STALLS)
		snprintf(own, sizeof(own), "s sort: %s  v cgroups  ? help",
			 screen->stalls_by_length ? "longest" : "latest");
	else if (screen->page == TOP_TREE)
		snprintf(own, sizeof(own), "s sort: %s  r reverse%s  f fold  v stalls  ? help",
			 top_sort_name(screen->sort), screen->reversed ? "d" : "");
	snprintf(text, sizeof(text), "%sq quit  %s  %d/%d", state, own,
		 list->count ? list->cursor + 1 : 0, list->count);
	draw_line(LINES - 1, A_REVERSE, text);
}

static void draw_title(const struct view *view, const char *origin, uint64_t reach)
{
	struct short_text date = { "" };

	if (view->host.flags & PTWHO_HOST_HAS_CLOCK)
		date = format_date((int64_t)view->sums.end + view->host.realtime_offset);
	draw_line(0, A_BOLD, top_format_title(view, date.text, origin, reach).text);
}

static void draw(struct screen *screen)
{
	erase();
	if (screen->shows_help) {
		draw_list(screen, 0, LINES - 1, "ptwho top", help_line);
		draw_keys(screen);
	} else if (screen->has_view) {
		draw_title(&screen->view, screen->origin, screen->display.reach);
		draw_summary(&screen->view);
		draw_page(screen, HEADING_LINES + draw_cpus(&screen->view));
		draw_keys(screen);
	} else {
		draw_line(0, A_NORMAL, "Waiting for the first interval; q quits.");
	}
	refresh();
}

/* Leaves the cursor on the branch's own line. */
static void fold_at_cursor(struct screen *screen, int key)
{
	int *cursor = &screen->lists[TOP_TREE].cursor;
	uint64_t branch;
	void *toggled;

	*cursor = clamp(*cursor, 0, (int)screen->tree.count - 1);
	branch = screen->tree.lines[*cursor].branch;
	if (key == (is_folded(screen, branch) ? KEY_LEFT : KEY_RIGHT))
		return;
	while (*cursor && screen->tree.lines[*cursor].is_child)
		--*cursor;
	toggled = map_find(&screen->toggled, &branch);
	if (toggled)
		map_remove(&screen->toggled, toggled);
	else
		cli_need(map_get(&screen->toggled, &branch));
}

/* Returns true if the key has changed which lines there are, or their order. */
static bool arrange_tree(struct screen *screen, int key)
{
	switch (key) {
	case 's':
	case '>':
		screen->sort = (screen->sort + 1) % TOP_SORTS;
		return true;
	case '<':
		screen->sort = (screen->sort + TOP_SORTS - 1) % TOP_SORTS;
		return true;
	case 'r':
		screen->reversed = !screen->reversed;
		return true;
	case 'f':
		screen->all_folded = !screen->all_folded;
		screen->lists[TOP_TREE].cursor = 0;
		map_clear(&screen->toggled);
		return true;
	case KEY_LEFT:
	case KEY_RIGHT:
	case '\n':
		fold_at_cursor(screen, key);
		return true;
	default:
		return false;
	}
}

/* Likewise. */
static bool arrange(struct screen *screen, int key)
{
	if (key == KEY_RESIZE)
		return true;
	if (screen->shows_help)
		return false;
	if (screen->page == TOP_STALLS && (key == 's' || key == '<' || key == '>')) {
		screen->stalls_by_length = !screen->stalls_by_length;
		return true;
	}
	return screen->page == TOP_TREE && arrange_tree(screen, key);
}

static void take_key(struct screen *screen, int key)
{
	struct list *list = shown_list(screen);

	switch (key) {
	case 'q':
		screen->display.finished = true;
		break;
	case ' ':
		screen->display.paused = screen->has_view && !screen->display.paused;
		break;
	case '?':
	case 'h':
		screen->shows_help = !screen->shows_help;
		break;
	case ESCAPE:
		screen->shows_help = false;
		break;
	case 'v':
	case '\t':
		screen->page = (screen->page + 1) % TOP_PAGES;
		screen->shows_help = false;
		break;
	case '1' ... '0' + TOP_PAGES:
		screen->page = key - '1';
		screen->shows_help = false;
		break;
	case KEY_UP:
	case KEY_DOWN:
		list->cursor += key == KEY_UP ? -1 : 1;
		break;
	case KEY_PPAGE:
	case KEY_NPAGE:
		list->cursor += key == KEY_PPAGE ? -screen->height : screen->height;
		break;
	case KEY_HOME:
	case KEY_END:
		list->cursor = key == KEY_HOME ? 0 : list->count - 1;
		break;
	case 'L' & 0x1f:
		clearok(curscr, TRUE);
		break;
	default:
		if (screen->has_view && arrange(screen, key))
			make_lists(screen);
	}
	draw(screen);
}

/* ncurses reports a resize as a key. Its signal ends the poll. */
static void screen_wait(struct top_display *display, int fd, int ms)
{
	struct screen *screen = container_of(display, struct screen, display);
	struct pollfd fds[] = { { fileno(screen->keyboard), POLLIN }, { fd, POLLIN } };

	poll(fds, ARRAY_SIZE(fds), ms);
	display->finished |= !!(fds[0].revents & (POLLHUP | POLLERR));
	for (int key; !display->finished && (key = getch()) != ERR;)
		take_key(screen, key);
}

static void screen_show(struct top_display *display, struct view *view, bool is_last)
{
	struct screen *screen = container_of(display, struct screen, display);

	view_done(&screen->view);
	screen->view = *view;
	*view = (struct view){};
	screen->has_view = true;
	screen->is_last = is_last;
	top_stalls_add(&screen->recent, &screen->view);
	make_lists(screen);
	draw(screen);
}

/* Messages would be drawn over and then wiped, so they wait in a file until the screen is gone. */
static int hold_messages(void)
{
	int held = isatty(STDERR_FILENO) ? memfd_create("messages", MFD_CLOEXEC) : -1;
	int real = held < 0 ? -1 : fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO);

	if (real >= 0)
		dup2(held, STDERR_FILENO);
	if (held >= 0)
		close(held);
	return real;
}

static void release_messages(int real)
{
	struct window held = { .fd = STDERR_FILENO };

	if (real < 0)
		return;
	lseek(held.fd, 0, SEEK_SET);
	while (!window_fill(&held, 1) && held.size && !write_all(real, held.bytes, held.size))
		window_skip(&held, held.size);
	window_done(&held);
	dup2(real, STDERR_FILENO);
	close(real);
}

/* Global, so that the terminal can be restored at exit() too. */
static struct screen the_screen;

static void give_back_terminal(void)
{
	if (!the_screen.terminal)
		return;
	endwin();
	delscreen(the_screen.terminal);
	the_screen.terminal = NULL;
	release_messages(the_screen.real_stderr);
}

static void screen_close(struct top_display *display)
{
	struct screen *screen = container_of(display, struct screen, display);

	give_back_terminal();
	fclose(screen->keyboard);
	map_clear(&screen->toggled);
	free(screen->tree.lines);
	free(screen->cgroups.lines);
	free(screen->recent.stalls);
	view_done(&screen->view);
}

static void set_up_terminal(void)
{
	const char *no_color = getenv("NO_COLOR");

	cbreak();
	noecho();
	curs_set(0);
	keypad(stdscr, TRUE);
	nodelay(stdscr, TRUE);
	set_escdelay(ESCAPE_MS);
	if ((no_color && *no_color) || start_color() == ERR || use_default_colors() == ERR)
		return;
	init_pair(GUEST_COLOR, COLOR_GREEN, -1);
	init_pair(HOST_COLOR, COLOR_CYAN, -1);
	init_pair(LOST_COLOR, COLOR_RED, -1);
}

struct top_display *top_screen_open(const char *origin, enum top_page page, enum top_sort sort)
{
	struct screen *screen = &the_screen;

	*screen = (struct screen){
		.display = { screen_show, screen_wait, screen_close, .is_watched = true },
		.origin = origin,
		.page = page,
		.sort = sort,
		.stalls_by_length = sort == TOP_BY_STALL,
		.help_list.count = ARRAY_SIZE(help),
		.toggled = MAP_OF(uint64_t, bool),
		/* Read keys from the terminal itself, since standard input may be the capture. */
		.keyboard = fopen(ttyname(STDOUT_FILENO) ?: "/dev/tty", "re"),
	};
	if (!screen->keyboard)
		screen->keyboard = fopen("/dev/tty", "re");
	if (!screen->keyboard) {
		cli_error("cannot read the terminal: %s; use --batch", strerror(errno));
		return NULL;
	}
	screen->terminal = newterm(NULL, stdout, screen->keyboard);
	if (screen->terminal && !tigetstr("cup")) {
		screen->real_stderr = -1;
		give_back_terminal();
	}
	if (!screen->terminal) {
		cli_error("cannot draw on a terminal of type '%s'; set TERM, or use --batch",
			  getenv("TERM") ?: "");
		fclose(screen->keyboard);
		return NULL;
	}
	screen->real_stderr = hold_messages();
	atexit(give_back_terminal);
	set_up_terminal();
	draw(screen);
	return &screen->display;
}
