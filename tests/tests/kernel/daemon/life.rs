//! Starting, ending, and who may connect.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use anyhow::{Result, ensure};
use cacheslice_tests::{
    Guest, MARK, Run, Skip, Test, binary, cacheslice, cacheslice_unprivileged, eventually, steps,
    workload,
};

use super::rig::{Peer, Place, ready};

pub fn tests() -> Vec<Test> {
    vec![
        Test::bpf("it_says_when_it_is_ready_and_ends_cleanly", ready_and_clean),
        Test::bpf("a_second_daemon_refuses", second_daemon),
        Test::bpf(
            "kill_9_leaves_nothing_attached_and_nothing_in_the_way",
            kill_9,
        ),
        Test::bpf("a_file_in_the_sockets_place_is_kept", file_in_the_way),
        Test::bpf("a_sockets_path_has_at_most_107_bytes", longest_path),
        Test::bpf("only_root_and_the_group_may_connect", access),
        Test::bpf("two_capabilities_are_enough", capabilities).also_in_guests(),
        Test::new(
            "wrong_calls_and_an_absent_daemon_are_explained",
            wrong_calls,
        ),
    ]
}

fn ready_and_clean() -> Result<()> {
    let (place, manager) = (Place::new()?, Place::new()?);
    let notices = UnixDatagram::bind(manager.socket())?;
    notices.set_read_timeout(Some(Duration::from_secs(60)))?;
    let notice = || -> Result<String> {
        let mut bytes = [0; 1024];
        let length = notices.recv(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes[..length]).into_owned())
    };
    let mut command = place.command(&format!("daemon -e {MARK}"));
    let daemon = command.env("NOTIFY_SOCKET", manager.socket()).start()?;
    assert!(notice()?.starts_with("READY=1\n"));
    let mut watcher = Peer::watching(&place.socket())?;

    daemon.signal(libc::SIGTERM)?;
    daemon.finish()?.expect_status(0)?;
    assert_eq!(notice()?, "STOPPING=1\n");
    assert!(watcher.interval().is_err());
    assert_eq!(fs::read_dir(place.path(""))?.count(), 0);
    Ok(())
}

fn second_daemon() -> Result<()> {
    let (place, elsewhere) = (Place::new()?, Place::new()?);
    let (_first, address) = place.exporter("")?;
    let second = place
        .command("daemon -e page-faults")
        .run()?
        .expect_status(1)?;
    assert!(second.stderr.contains("already running"), "{second}");
    let same_port = format!("daemon -e page-faults --metrics {address}");
    let third = elsewhere.command(&same_port).run()?.expect_status(1)?;
    assert!(third.stderr.contains("--metrics"), "{third}");
    assert_eq!(fs::read_dir(elsewhere.path(""))?.count(), 0);
    Peer::watching(&place.socket())?.interval().map(drop)
}

fn kill_9() -> Result<()> {
    let place = Place::new()?;
    let daemon = place.daemon("--flight-recorder 1M")?;
    let mut programs = BTreeSet::new();
    for entry in fs::read_dir(format!("/proc/{}/fdinfo", daemon.pid()))? {
        let info = fs::read_to_string(entry?.path()).unwrap_or_default();
        let ids = info
            .lines()
            .filter_map(|line| line.strip_prefix("prog_id:"));
        programs.extend(ids.map(|id| id.trim().to_owned()));
    }
    let loaded = || -> Result<usize> {
        let output = workload("daemon loaded").args(&programs).succeed()?;
        Ok(output.stdout.lines().count())
    };
    assert!(programs.len() > 2 && loaded()? == programs.len());

    daemon.signal(libc::SIGKILL)?;
    daemon.finish()?;
    eventually("the programs to go", || {
        matches!(loaded(), Ok(0)).then_some(())
    })?;
    let refused = place.command("pause").run()?.expect_status(1)?;
    assert!(refused.stderr.contains("no daemon listens"), "{refused}");
    let _next = place.daemon("")?;
    Peer::watching(&place.socket()).map(drop)
}

fn file_in_the_way() -> Result<()> {
    let place = Place::new()?;
    fs::write(place.socket(), "precious")?;
    let output = place
        .command("daemon -e page-faults")
        .run()?
        .expect_status(1)?;
    assert!(output.stderr.contains("not a socket"), "{output}");
    assert_eq!(fs::read_to_string(place.socket())?, "precious");
    Ok(())
}

fn longest_path() -> Result<()> {
    let place = Place::new()?;
    let path = |bytes: usize| place.path(&"s".repeat(bytes - place.path("").as_os_str().len()));
    let daemon = || cacheslice("daemon -e page-faults --socket");
    let refused = daemon().arg(path(108)).run()?.expect_status(2)?;
    assert!(refused.stderr.contains("107 bytes"), "{refused}");
    let _daemon = ready(daemon().arg(path(107)))?;
    Peer::watching(&path(107)).map(drop)
}

fn access() -> Result<()> {
    // The unprivileged client's group is 65534.
    for (option, mode, gid, status) in [
        ("", 0o600, 0, 1),
        ("--group 65533", 0o660, 65533, 1),
        ("--group 65534", 0o660, 65534, 0),
    ] {
        let place = Place::new()?;
        let _daemon = place.daemon(option)?;
        let socket = fs::metadata(place.socket())?;
        assert_eq!(
            (socket.mode() & 0o777, socket.uid(), socket.gid()),
            (mode, 0, gid)
        );
        let mut client = cacheslice_unprivileged("resume --socket");
        let output = client.arg(place.socket()).run()?.expect_status(status)?;
        assert_eq!(
            output.stderr.contains("no permission"),
            status == 1,
            "{output}"
        );
    }
    Ok(())
}

fn capabilities() -> Result<()> {
    // Above 2, Debian's kernels demand CAP_SYS_ADMIN.
    const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";
    if Guest::current().is_some() {
        fs::write(PARANOID, "2")?;
    }
    let paranoid = fs::read_to_string(PARANOID)?.trim().parse::<i32>()?;
    ensure!(
        paranoid <= 2,
        Skip("needs kernel.perf_event_paranoid of at most 2".into())
    );
    let place = Place::new()?;
    chown(place.path(""), Some(65533), None)?;
    let mut command = workload("daemon confined");
    command.arg(binary());
    command.args("daemon -e page-faults --group 65533 --flight-recorder 1M --socket".split(' '));
    let daemon = ready(command.arg(place.socket()))?;
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid()))?;
    assert!(status.contains("CapEff:\t000000c000000000"), "{status}");

    place.command("pause").succeed()?;
    place.command("resume").succeed()?;
    let mut watcher = Peer::watching(&place.socket())?;
    steps("name=toucher faults=2000")?;
    assert!(watcher.interval()?.count_of("toucher") >= 2000);
    place.command("dump -o trace").succeed()?;
    daemon.interrupt().map(drop)
}

fn wrong_calls() -> Result<()> {
    let place = Place::new()?;
    for (words, status, remedy) in [
        ("daemon --metrics nowhere", 2, "give a port"),
        ("daemon --group no-such-group", 2, "groupadd"),
        ("daemon --flight-recorder 64", 2, "try 64M"),
        ("daemon --flight-recorder 999999G", 2, "try 64M"),
        ("dump -o trace --last 0", 2, "--last"),
        ("dump -o trace", 1, "start one"),
        ("pause", 1, "start one"),
    ] {
        let output = place.command(words).run()?.expect_status(status)?;
        assert!(output.stderr.contains(remedy), "{output}");
    }
    assert_eq!(fs::read_dir(place.path(""))?.count(), 0);
    Ok(())
}
