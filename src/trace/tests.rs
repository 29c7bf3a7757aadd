//! Summaries and files of made-up timelines.

use super::*;

const MS: Duration = Duration::from_millis(1);

/// Spans are numbered from 1. Each is a device, a kind, a time in milliseconds and its waits.
fn trace(turns: &[usize], spans: &[(usize, Kind, Range<u32>, &[u64])]) -> Trace {
    let mut trace = Trace::new(turns.to_vec());
    for ((device, kind, time, waits), number) in spans.iter().cloned().zip(1..) {
        let stream = if kind == Kind::Kernel { "compute 0" } else { "outbound" };
        let span = Span::start_up(device, "<a> & \"b\"", MS * time.start..MS * time.end);
        trace.push(Span { stream, kind, number, waits: waits.into(), ..span });
    }
    trace
}

fn relay(turns: &[usize]) -> Trace {
    let copy = Kind::Copy { from: Some(0), to: Some(1) };
    trace(
        turns,
        &[
            (0, Kind::Kernel, 0..10, &[]),
            (0, copy, 10..13, &[1]),
            (0, copy, 13..16, &[]),
            (0, Kind::Kernel, 12..30, &[]),
            (1, Kind::Kernel, 17..40, &[3]),
            (0, Kind::StartUp, 31..32, &[]),
        ],
    )
}

#[test]
fn idle_time_is_blamed_along_the_chain_of_waits() {
    let summary = relay(&[0, 1]).summary();
    assert_eq!((summary.duration, summary.start_up), (40 * MS, MS));
    let [first, second] = &summary.devices[..] else { panic!("{summary}") };
    assert_eq!((first.busy, first.copying, first.hidden), (28 * MS, 6 * MS, 4 * MS));
    assert_eq!(first.idle, [(Idle::Finished, 9 * MS), (Idle::Host, 2 * MS), (Idle::StartUp, MS)]);
    assert_eq!(
        second.idle,
        [(Idle::OtherKernels, 10 * MS), (Idle::Copies, 6 * MS), (Idle::Host, MS)]
    );
    assert_eq!((summary.most_at_once, summary.mean_at_once), (2, 51.0 / 38.0));
}

#[test]
fn contexts_that_take_turns_show_no_speed_up() {
    let summary = relay(&[0, 0]).summary();
    assert_eq!((summary.most_at_once, summary.mean_at_once), (1, 1.0));
    assert!(summary.to_string().contains("take turns"));
}

#[test]
fn files_keep_labels_as_text_and_may_be_empty() {
    let written = |trace: &Trace, name: &str| {
        let mut bytes = Vec::new();
        trace.write_as(Path::new(name), &mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    };
    let json: serde_json::Value = serde_json::from_str(&written(&relay(&[0, 1]), "a")).unwrap();
    let events = json["traceEvents"].as_array().unwrap();
    assert!(events.iter().any(|event| event["name"] == "direct copy to device 1: <a> & \"b\""));
    assert_eq!(events.iter().filter(|event| event["ph"] == "f").count(), 2);
    assert!(written(&relay(&[0, 1]), "a.SVG").contains(">&lt;a&gt; &amp; \"b\"</text>"));
    for name in ["a.json", "a.svg", "a.txt"] {
        let text = written(&trace(&[0], &[]), name);
        assert!(!text.is_empty() && !text.contains("NaN"), "{text}");
    }
}

#[test]
fn a_full_trace_counts_what_it_drops_and_its_picture_stays_small() {
    let mut trace = trace(&[0], &[]);
    for index in 0..MAX_SPANS as u32 + 3 {
        trace.push(Span::start_up(0, "", MS * 2 * index..MS * (2 * index + 1)));
    }
    assert_eq!((trace.spans().len(), trace.dropped()), (MAX_SPANS, 3));
    let mut picture = Vec::new();
    trace.write_svg(&mut picture).unwrap();
    assert!(picture.len() < 100_000);
}
