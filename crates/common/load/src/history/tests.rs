use std::collections::BTreeSet;

use super::*;

/// Judges five confirmed messages and a sixth that was only sent, delivered as (sequence, flag).
fn judge(deliveries: &[(u64, bool)]) -> Verdict {
    let mut history = History::default();
    let subscription = history.subscribe();
    for _ in 0..5 {
        let id = history.send(7);
        history.confirm(id);
    }
    history.send(7);
    for &(sequence, flagged) in deliveries {
        history.deliver(subscription, 0, MessageId { publisher: 7, sequence }, flagged);
    }
    assert_eq!(history.is_complete(), history.verdict().lost.count == 0);
    history.verdict()
}

fn judge_unflagged(sequences: &[u64]) -> Verdict {
    judge(&sequences.iter().map(|&sequence| (sequence, false)).collect::<Vec<_>>())
}

fn faults(count: u64, sequence: u64) -> Faults {
    let message = Some(MessageId { publisher: 7, sequence });
    Faults { count, first: Some(Example { subscription: 0, message }) }
}

#[test]
fn an_unconfirmed_message_may_arrive_or_not() {
    assert!(judge_unflagged(&[0, 1, 2, 3, 4]).is_exactly_once());
    assert!(judge_unflagged(&[0, 1, 2, 3, 4, 5]).is_exactly_once());
}

#[test]
fn catches_loss_at_the_start_in_the_middle_and_at_the_end() {
    for (delivered, lost) in [
        (&[1, 2, 3, 4][..], faults(1, 0)),
        (&[0, 1, 4, 5], faults(2, 2)),
        (&[0, 1, 2, 3], faults(1, 4)),
        (&[], faults(5, 0)),
    ] {
        let verdict = judge_unflagged(delivered);
        assert!(!verdict.is_lossless());
        assert_eq!(verdict, Verdict { lost, ..Verdict::default() });
    }
}

#[test]
fn catches_a_duplicate() {
    let verdict = judge_unflagged(&[0, 1, 2, 1, 3, 4]);
    assert!(verdict.is_lossless() && !verdict.is_at_least_once());
    assert_eq!(verdict, Verdict { duplicated: faults(1, 1), ..Verdict::default() });
}

#[test]
fn catches_reordering() {
    let verdict = judge_unflagged(&[0, 2, 1, 3, 4]);
    assert!(verdict.is_lossless() && !verdict.is_at_least_once());
    assert_eq!(verdict, Verdict { reordered: faults(1, 1), ..Verdict::default() });
}

#[test]
fn catches_what_nobody_sent() {
    let verdict = judge_unflagged(&[0, 1, 2, 6, 3, 4]);
    assert!(!verdict.is_lossless());
    assert_eq!(verdict, Verdict { unexpected: faults(1, 6), ..Verdict::default() });

    let mut history = History::default();
    let subscription = history.subscribe();
    history.deliver(subscription, 0, MessageId { publisher: 1, sequence: 0 }, false);
    history.deliver_garbled(subscription);
    assert_eq!(history.verdict().unexpected.count, 2);
}

#[test]
fn a_flagged_repeat_is_at_least_once_but_not_exactly_once() {
    let verdict = judge(&[(0, false), (1, false), (1, true), (2, true), (3, false), (4, false)]);
    assert!(verdict.is_at_least_once() && !verdict.is_exactly_once());
    assert_eq!(verdict.redelivered, faults(1, 1));
}

#[test]
fn consumers_of_one_subscription_share_its_messages() {
    let mut history = History::default();
    let subscription = history.subscribe();
    let ids = [history.send(1), history.send(1)];
    ids.iter().for_each(|&id| history.confirm(id));
    history.deliver(subscription, 1, ids[1], false);
    history.deliver(subscription, 0, ids[0], false);
    assert!(history.verdict().is_exactly_once());
    history.deliver(subscription, 0, ids[1], false);
    assert_eq!(history.verdict().duplicated.count, 1);
}

#[test]
fn each_subscription_is_owed_what_was_sent_after_it_was_bound() {
    let mut history = History::default();
    let early = history.subscribe();
    let before = history.send(1);
    let late = history.subscribe();
    let after = history.send(1);
    for id in [before, after] {
        history.confirm(id);
        history.deliver(early, 0, id, false);
    }
    let first = Some(Example { subscription: late, message: Some(after) });
    assert_eq!(history.verdict().lost, Faults { count: 1, first });
}

#[test]
fn sequences_behave_like_a_set() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut sequences, mut model) = (Sequences::default(), BTreeSet::new());
        for step in 0..200 {
            let sequence = step / 2 + random.u64(0..4);
            assert_eq!(sequences.insert(sequence), model.insert(sequence), "seed {seed}");
        }
        assert!(sequences.to_bitmap().iter().eq(model), "seed {seed}");
    }
}

#[test]
fn ten_million_messages_with_gaps_fit_in_two_bits_each() {
    let mut sequences = Sequences::default();
    for sequence in (0..10_000_000).filter(|sequence| sequence % 1000 != 0) {
        sequences.insert(sequence);
    }
    assert!(sequences.size_bytes() < 10_000_000 / 4);
}
