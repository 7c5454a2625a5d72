//! Looks at a file watch: reads on from the cursor, whatever has been done to the file meanwhile.

use std::{
    fs::{File, Metadata},
    io,
    os::unix::fs::{DirEntryExt, FileExt, MetadataExt, OpenOptionsExt},
    path::Path,
    time::Duration,
};

use jiff::Timestamp;

use super::scan::{Patterns, Scan, last_lines};
use crate::{
    adapters::files,
    model::{
        Cursor, Stamp, WatchRecord,
        text::digest,
        watch_episodes::{Finding, Observation},
    },
};

/// How many bytes are read at a time.
const CHUNK: usize = 128 << 10;
/// How many bytes one look reads, so that other watches get their turn.
const MOST_AT_ONCE: u64 = 64 << 20;
/// How long a last line with no line break must stay unchanged before it counts, since it may be half written.
const SETTLING: Duration = Duration::from_secs(5);
/// How often a rotated file is read while its writer may still use it.
const ROTATED_POLL: Duration = Duration::from_secs(1);
/// How many bytes, at each end of what has been read, go into the cursor's fingerprint.
const FINGERPRINT: u64 = 4 << 10;
/// A file up to this size is read again when it changes without growing.
const SMALL: u64 = 16 << 20;

/// The file's present stamp, or `None` if there is no such file.
pub(super) fn stamp(path: &Path) -> Option<Stamp> {
    path.metadata().ok().as_ref().map(stamp_of)
}

fn stamp_of(file: &Metadata) -> Stamp {
    let modified = file
        .modified()
        .ok()
        .and_then(|time| time.try_into().ok())
        .unwrap_or_default();
    Stamp {
        inode: file.ino(),
        length: file.len(),
        modified,
    }
}

/// Reads what is new in the file. `window` is how many bytes of evidence to bring back.
pub(super) fn look(
    watch: &WatchRecord,
    path: &Path,
    patterns: &Patterns,
    window: usize,
    now: Timestamp,
) -> Observation {
    let mut observation = Observation {
        evidence: watch.status.evidence.clone(),
        active_at: watch.status.last_activity_at,
        cursor: watch.cursor.clone(),
        reads_on: true,
        ..Observation::default()
    };
    if let Err(cause) = read_on(&mut observation, path, patterns, window, now) {
        observation.finding = Finding::Unreadable(format!("cannot read {}: {cause}", path.display()));
        observation.again_at = Some(now + SETTLING);
    }
    observation
}

/// Scans the file from the cursor on, and updates `seen`. It follows a rotation, and starts over after a rewrite.
fn read_on(seen: &mut Observation, path: &Path, patterns: &Patterns, window: usize, now: Timestamp) -> io::Result<()> {
    let mut current = files::if_present(open(path))?;
    // A writer goes on in a rotated file until it opens the new one. Nothing tells of changes there, so it is polled.
    if seen.cursor.offset > 0
        && let Some(old) = seen.cursor.stamp
        && current
            .as_ref()
            .is_none_or(|(_, new)| new.inode != old.inode && new.length == 0)
        && let Some(rotated) = find_rotated(path, old.inode, &seen.cursor)
    {
        current = Some(rotated);
        seen.again_at = Some(now + ROTATED_POLL);
    }

    let mut scan = Scan::new(patterns, seen.cursor.mid_line);
    scan.success = seen.cursor.success.as_ref().map(|(line, _)| line.clone());
    if let Some(old) = seen.cursor.stamp
        && current.as_ref().is_none_or(|(_, new)| new.inode != old.inode)
    {
        // The file was rotated, so its last lines are in the old file, under whatever name that has now.
        if let Some((file, stamp)) = find_rotated(path, old.inode, &seen.cursor) {
            feed(&mut scan, &file, seen.cursor.offset, stamp.length)?;
        }
        scan.end_line();
        seen.cursor = Cursor::default();
    }
    let Some((file, stamp)) = current else {
        seen.finding = match scan.finding() {
            Finding::Running => Finding::default(),
            finding => finding,
        };
        return Ok(());
    };
    let rewritten = |old: Stamp| old.length == stamp.length && old.modified != stamp.modified && old.length <= SMALL;
    if seen.cursor.stamp.is_some_and(rewritten) || !continues(&file, &seen.cursor) {
        scan.mid_line = false;
        seen.cursor.offset = 0;
        seen.cursor.success = None;
        seen.reads_on = false;
    }
    if seen.cursor.stamp != Some(stamp) && stamp.length > 0 {
        seen.active_at = Some(now);
    }

    read_from_cursor(seen, scan, &file, stamp, window, now)
}

/// Scans an open file from the cursor on, and moves the cursor past the whole lines that were read.
fn read_from_cursor(
    seen: &mut Observation,
    mut scan: Scan<'_>,
    file: &File,
    stamp: Stamp,
    window: usize,
    now: Timestamp,
) -> io::Result<()> {
    let from = seen.cursor.offset;
    let reached = feed(&mut scan, file, from, stamp.length.min(from + MOST_AT_ONCE))?;
    let offset = reached - scan.unfinished() as u64;
    let mid_line = scan.mid_line;
    let is_behind = reached < stamp.length && scan.failure.is_none();
    let settles_at = seen.active_at.unwrap_or(now).min(stamp.modified) + SETTLING;
    if is_behind {
        seen.again_at = Some(now);
    } else if scan.unfinished() > 0 && settles_at > now {
        seen.again_at = Some(settles_at);
    } else {
        scan.end_line();
    }
    // All that was there when a success turned up counts as read together with it.
    let horizon = seen
        .cursor
        .success
        .as_ref()
        .map_or(stamp.length, |(_, horizon)| *horizon);
    let success = if is_behind && reached < horizon {
        scan.success.take().map(|line| (line, horizon))
    } else {
        None
    };
    seen.finding = if stamp.length == 0 && scan.finding() == Finding::Running {
        Finding::Nothing
    } else {
        scan.finding()
    };
    let start = reached.saturating_sub(window as u64);
    seen.evidence = last_lines(&read(file, start, reached)?, start > 0);
    seen.cursor = Cursor {
        stamp: Some(stamp),
        offset,
        mid_line,
        fingerprint: fingerprint(file, offset)?,
        success,
    };
    Ok(())
}

fn open(path: &Path) -> io::Result<(File, Stamp)> {
    // Opening a pipe would block, and reading it would take the lines from their real reader.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    let file = File::options()
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(path)?;
    let stamp = stamp_of(&file.metadata()?);
    Ok((file, stamp))
}

/// Opens the file with this inode in the path's folder, which is where a rotated log usually goes.
/// Returns `None` unless that file still holds what the cursor has read.
fn find_rotated(path: &Path, inode: u64, cursor: &Cursor) -> Option<(File, Stamp)> {
    let real_path = files::real(path);
    let entries = real_path.parent()?.read_dir().ok()?;
    let entry = entries.flatten().find(|entry| entry.ino() == inode)?;
    let (file, stamp) = open(&entry.path()).ok()?;
    continues(&file, cursor).then_some((file, stamp))
}

/// Whether the file still holds what was read of it.
fn continues(file: &File, cursor: &Cursor) -> bool {
    cursor.offset == 0 || fingerprint(file, cursor.offset).is_ok_and(|found| found == cursor.fingerprint)
}

/// A digest of both ends of the file's first `offset` bytes, which tells whether they were rewritten.
fn fingerprint(file: &File, offset: u64) -> io::Result<u64> {
    let ends = [
        read(file, 0, offset.min(FINGERPRINT))?,
        read(file, offset.saturating_sub(FINGERPRINT), offset)?,
    ];
    Ok(digest(ends.concat()))
}

/// Reads a range of the file. The result is shorter if the file has shrunk.
fn read(file: &File, from: u64, to: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (to - from) as usize];
    let length = file.read_at(&mut bytes, from)?;
    bytes.truncate(length);
    Ok(bytes)
}

/// Scans the file from `offset` to `end`, or until a failure is found. Returns how far it got.
fn feed(scan: &mut Scan<'_>, file: &File, mut offset: u64, end: u64) -> io::Result<u64> {
    let mut chunk = vec![0; CHUNK.min(end.saturating_sub(offset) as usize)];
    while offset < end && scan.failure.is_none() {
        let room = chunk.len().min((end - offset) as usize);
        let length @ 1.. = file.read_at(&mut chunk[..room], offset)? else {
            break;
        };
        scan.feed(&chunk[..length]);
        offset += length as u64;
    }
    Ok(offset)
}
