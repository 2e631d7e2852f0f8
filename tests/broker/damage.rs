//! A stopped broker's directory is damaged, or comes from a newer Leveret.

use std::fs;
use std::path::Path;

use crate::support::*;

const BODY_SIZE: usize = 2 * KIB;

/// A bit that has been flipped.
struct Flip {
    /// Within the data directory.
    file: String,
    offset: usize,
}

/// Flips a bit of a message wherever it is stored, and returns the places under `directory`.
fn damage(data_dir: &Path, directory: &str, number: u64) -> Vec<Flip> {
    let (mark, mut flips) = (numbered_body(number, BODY_SIZE), Vec::new());
    for entry in fs::read_dir(data_dir.join(directory)).unwrap() {
        let file = format!("{directory}/{}", entry.unwrap().file_name().display());
        let mut bytes = fs::read(data_dir.join(&file)).unwrap();
        if let Some(offset) = bytes.windows(BODY_SIZE).position(|window| window == mark) {
            bytes[offset] ^= 1;
            fs::write(data_dir.join(&file), bytes).unwrap();
            flips.push(Flip { file, offset });
        }
    }
    flips
}

/// Stores `count` messages, of which `victim` must end up in one file of `directory`.
fn damage_costs_one_message(settings: &[&str], count: u64, directory: &str, victim: u64) {
    on_leveret_with(settings, |broker| {
        broker.fill("jobs", (0..count).map(|number| numbered_body(number, BODY_SIZE)));
        broker.stop();
        let flips = damage(broker.data_dir(), directory, victim);
        let [Flip { file, offset }] = &flips[..] else { panic!("{} copies", flips.len()) };
        let damaged_bytes = fs::read(broker.data_dir().join(file)).unwrap();

        let mut check = Process::spawn(leveret().arg("check-data").arg(broker.data_dir()));
        assert_eq!(check.exit_status().code(), Some(1));
        let report = check.stdout();
        let named = report.strip_prefix(&format!("damaged: {file} at offset ")).expect(&report);
        let (record, totals) = named.split_once('\n').unwrap();
        assert!((offset.saturating_sub(100)..*offset).contains(&record.parse().unwrap()));
        assert_eq!(totals, format!("durable queues: 1\nsound messages: {}\n", count - 1));

        broker.start_again();
        let mut client = broker.connect();
        client.call(consume_no_ack("jobs"));
        for number in (0..count).filter(|number| *number != victim) {
            assert_eq!(number_of(&client.delivery().body), number);
        }
        let kept = broker.data_dir().join("damaged").join(file.replace('/', "-"));
        eventually("only the name in damaged/ is left", || {
            kept.exists() && !broker.data_dir().join(file).exists()
        });
        assert!(fs::read(kept).unwrap() == damaged_bytes);
        assert!(broker.process.stderr().contains(&format!("file={file} offset={record}")));
        client.close();
        broker.stop();
        assert!(broker.data_is_sound());
    });
}

#[test]
fn damage_in_a_log_is_named_skipped_and_kept() {
    damage_costs_one_message(&[], 20, "log", 7);
}

#[test]
fn damage_to_the_last_message_of_a_stopped_log_is_not_taken_for_a_torn_write() {
    damage_costs_one_message(&[], 20, "log", 19);
}

#[test]
fn damage_in_a_segment_is_named_skipped_and_kept() {
    damage_costs_one_message(&["store.log_file_size=64KiB"], 2000, "segments", 300);
}

#[test]
fn newer_format_is_refused_by_name_and_left_alone() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);
        broker.stop();
        let format = broker.data_dir().join("format");
        let ours = fs::read(&format).unwrap();
        fs::write(&format, "leveret 4711\n").unwrap();

        let mentions = &[broker.data_dir().to_str().unwrap(), "format version 4711"];
        assert_refused(&mut serve(broker.data_dir()), mentions);
        assert_refused(leveret().arg("check-data").arg(broker.data_dir()), mentions);

        fs::write(&format, ours).unwrap();
        broker.start_again();
        assert_eq!(broker.connect().drain("jobs"), ["a"]);
    });
}
