//! A watched program behaves as it does alone: with signals, background jobs, sanitizers and
//! tracers of its own.

use std::io::{BufRead, BufReader, Lines};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, Stdio};
use std::time::Duration;

use nix::libc;
use nix::sys::signal::{self, Signal};
use nix::sys::wait::{self, WaitPidFlag, WaitStatus};
use nix::unistd::Pid;
use serde_json::Value;

use crate::run::{RUN, with_programs};
use crate::{Place, Ran};

/// Prints the number and value of each signal, and ends with its input. It has no handler, as many
/// servers have none.
const SERVER: &str = r#"
    #include <poll.h>
    #include <signal.h>
    #include <stdio.h>
    #include <sys/signalfd.h>
    #include <unistd.h>
    int main(void) {
        sigset_t all;
        sigfillset(&all);
        sigdelset(&all, SIGTSTP);
        sigprocmask(SIG_BLOCK, &all, 0);
        struct pollfd waited[] = {{signalfd(-1, &all, 0), POLLIN}, {0, POLLIN}};
        struct signalfd_siginfo info;
        fputs("ready\n", stderr);
        while (poll(waited, 2, -1) && !waited[1].revents && read(waited[0].fd, &info, sizeof info))
            fprintf(stderr, "%d %d\n", info.ssi_signo, info.ssi_int);
    }"#;

/// Fails if anything but its input wakes it.
const SLEEPER: &str = r#"
    #include <stdio.h>
    #include <sys/epoll.h>
    #include <unistd.h>
    int main(void) {
        FILE *pid = fopen("pid", "w");
        fprintf(pid, "%d", getpid());
        fclose(pid);
        int poller = epoll_create(1);
        struct epoll_event event = {EPOLLIN};
        epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event);
        fputs("ready\n", stderr);
        int count = epoll_wait(poller, &event, 1, -1);
        fputs(count == 1 ? "undisturbed\n" : "woken\n", stderr);
    }"#;

/// cldoctor, leading a process group, with a command that has printed "ready".
struct Watching {
    child: Child,
    said: Lines<BufReader<ChildStderr>>,
    place: Place,
}

impl Watching {
    fn start(source: &str, command_line: &str) -> Self {
        let place = Place::empty();
        std::fs::write(place.path("program.c"), source).unwrap();
        place.shell("cc program.c -o program").exits(0);
        let mut command = place.command(&format!("exec env --default-signal {command_line}"));
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let said = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut watching = Self { child, said, place };
        assert_eq!(watching.next_line(), "ready");
        watching
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    fn next_line(&mut self) -> String {
        self.said.next().unwrap().unwrap()
    }

    /// Ends the command's input. Gives the diagnosis, and what else the command printed.
    fn finish(mut self) -> (Value, Vec<String>) {
        drop(self.child.stdin.take());
        let said = self.said.map(Result::unwrap).collect();
        (
            Ran::from(self.child.wait_with_output().unwrap())
                .exits(0)
                .json(),
            said,
        )
    }
}

#[test]
fn each_signal_arrives_once_and_the_program_decides() {
    let mut server = Watching::start(SERVER, &format!("{RUN} -- ./program"));
    for number in [
        libc::SIGINT,
        libc::SIGHUP,
        libc::SIGTERM,
        libc::SIGQUIT,
        libc::SIGUSR1,
        libc::SIGRTMIN() + 2,
    ] {
        for receiver in [server.pid().as_raw(), -server.pid().as_raw()] {
            // SAFETY: `kill` takes no pointer.
            assert_eq!(unsafe { libc::kill(receiver, number) }, 0);
            assert_eq!(server.next_line(), format!("{number} 0"));
            // A second copy would come now, and be taken for the answer to another signal.
            signal::kill(server.pid(), Signal::SIGUSR2).unwrap();
            assert_eq!(server.next_line(), format!("{} 0", libc::SIGUSR2));
        }
    }
    let value = libc::sigval {
        sival_ptr: std::ptr::without_provenance_mut(7),
    };
    // SAFETY: the value is only a number.
    let status = unsafe { libc::sigqueue(server.pid().as_raw(), libc::SIGRTMIN(), value) };
    assert_eq!(status, 0);
    assert_eq!(server.next_line(), format!("{} 7", libc::SIGRTMIN()));
    // Longer than any grace that a request to end could be given.
    std::thread::sleep(Duration::from_secs(8));
    let (diagnosis, said) = server.finish();
    assert!(
        said.is_empty() && diagnosis["program"]["exit"]["status"] == 0,
        "{said:?} {diagnosis:#}"
    );
    assert_eq!(diagnosis["program"]["stopped"], false);
}

#[test]
fn a_program_that_ctrl_c_ends_has_not_failed() {
    let sleeper = Watching::start(SLEEPER, &format!("{RUN} --strict -- ./program"));
    signal::killpg(sleeper.pid(), Signal::SIGINT).unwrap();
    let (diagnosis, _) = sleeper.finish();
    assert_eq!(diagnosis["program"]["stopped"], true);
}

#[test]
fn ctrl_z_stops_both_and_they_go_on_together() {
    let mut server = Watching::start(SERVER, &format!("{RUN} -- ./program"));
    signal::killpg(server.pid(), Signal::SIGTSTP).unwrap();
    assert!(matches!(
        wait::waitpid(server.pid(), Some(WaitPidFlag::WUNTRACED)),
        Ok(WaitStatus::Stopped(..))
    ));
    signal::killpg(server.pid(), Signal::SIGCONT).unwrap();
    assert_eq!(server.next_line(), format!("{} 0", libc::SIGCONT));
    signal::kill(server.pid(), Signal::SIGUSR2).unwrap();
    assert_eq!(server.next_line(), format!("{} 0", libc::SIGUSR2));
    assert_eq!(server.finish().0["program"]["exit"]["status"], 0);
}

#[test]
fn a_signal_that_is_ignored_wakes_nothing() {
    let sleeper = Watching::start(SLEEPER, &format!("nohup {RUN} -- ./program"));
    for ignored in [Signal::SIGHUP, Signal::SIGWINCH, Signal::SIGHUP] {
        std::thread::sleep(Duration::from_millis(100));
        signal::killpg(sleeper.pid(), ignored).unwrap();
    }
    std::thread::sleep(Duration::from_millis(100));
    assert_eq!(sleeper.finish().1, ["undisturbed"]);
}

#[test]
fn a_background_job_goes_on_after_cldoctor_has_ended() {
    let job = "exec 3<&0; (./program <&3; cat /etc/passwd >/dev/null && echo opened >&2) &";
    let mut watching = Watching::start(SLEEPER, &format!("{RUN} --timeout 0.5 -- sh -c '{job}'"));
    let input = watching.child.stdin.take();
    assert!(watching.child.wait().unwrap().success());
    drop(input);
    let (diagnosis, said) = watching.finish();
    assert_eq!(said, ["undisturbed", "opened"]);
    assert!(
        diagnosis.to_string().contains("they go on"),
        "{diagnosis:#}"
    );
}

#[test]
fn a_background_job_is_watched_while_it_runs() {
    let job = "setsid env LD_LIBRARY_PATH=$PWD ./linked &";
    let diagnosis = with_programs()
        .shell(&format!("{RUN} --timeout 600 -- sh -c '{job}'"))
        .exits(0)
        .json();
    assert_eq!(diagnosis["program"]["uses_opencl"], true);
}

#[test]
fn the_program_goes_on_if_cldoctor_is_killed() {
    let mut sleeper = Watching::start(SLEEPER, &format!("{RUN} -- ./program"));
    // Linux ends a wait with EINTR if the tracer dies in the very moment of its start.
    let asleep = "until grep -q ') S' /proc/$(cat pid)/stat; do sleep 0.01; done";
    sleeper.place.shell(asleep).exits(0);
    let input = sleeper.child.stdin.take();
    sleeper.child.kill().unwrap();
    sleeper.child.wait().unwrap();
    drop(input);
    assert_eq!(sleeper.next_line(), "undisturbed");
}

#[test]
fn a_leak_sanitizer_gives_its_own_verdict() {
    let place = with_programs();
    let source = r#"#include <pthread.h>
        #include <stdlib.h>
        #include <unistd.h>
        int clGetPlatformIDs(int, void *, int *);
        void *idle(void *unused) { for (;;) pause(); }
        int main(int count, char **words) {
            pthread_t thread;
            pthread_create(&thread, 0, idle, 0);
            for (int leaks = 0; words[1] && leaks < 99; leaks++) words[0] = malloc(99);
            return clGetPlatformIDs(0, 0, &count);
        }"#;
    std::fs::write(place.path("checked.c"), source).unwrap();
    for flags in ["-fsanitize=address", "-fsanitize=leak"] {
        place
            .shell(&format!(
                "cc {flags} checked.c -o checked -pthread -L. -l:libOpenCL.so.1"
            ))
            .exits(0);
        for command in ["./checked", "sh -c './checked; exit $?'", "./checked leak"] {
            let alone = place.shell(&format!("LD_LIBRARY_PATH=$PWD {command}"));
            let watched = place
                .shell(&format!("LD_LIBRARY_PATH=$PWD {RUN} -- {command}"))
                .exits(0);
            assert_eq!(
                watched.json()["program"]["exit"]["status"],
                alone.status.unwrap(),
                "{}",
                watched.stderr
            );
            assert_eq!(
                watched.stderr.contains("detected memory leaks"),
                command.ends_with("leak")
            );
            assert!(
                watched.stdout.contains("leak sanitizer") && watched.json()["verdict"] == "working",
                "{}",
                watched.stdout
            );
        }
    }
}

#[test]
fn a_debugger_inside_the_command_can_trace() {
    let place = Place::empty();
    let source = r#"#include <sys/ptrace.h>
        #include <sys/wait.h>
        #include <unistd.h>
        int main(void) {
            int status, child = fork();
            if (!child) return ptrace(PTRACE_TRACEME, 0, 0, 0) != 0;
            if (wait(&status) < 0 || status) return 1;
            if (!(child = fork())) for (;;) pause();
            status = ptrace(PTRACE_SEIZE, child, 0, 0);
            kill(child, 9);
            return status ? 2 : 0;
        }"#;
    std::fs::write(place.path("debugger.c"), source).unwrap();
    let ran = place.shell(&format!(
        "cc debugger.c -o debugger; {RUN} --ignore loader-missing,no-driver -- ./debugger"
    ));
    assert!(
        ran.json()["program"]["exit"]["status"] == 0 && ran.stdout.contains("a debugger"),
        "{}",
        ran.stdout
    );
}
