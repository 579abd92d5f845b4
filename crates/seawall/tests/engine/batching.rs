use futures_util::future::join_all;
use seawall::{BoxError, KeyState, Seawall};
use tokio::time::Instant;

use crate::table::*;

#[tokio::test(start_paused = true)]
async fn rows_are_matched_by_key_and_a_key_without_one_is_absent() {
    let table = Table::of(3, ms(5));
    let cache = table.batched(&Seawall::in_process()).build().unwrap();
    let values = cache.get_many(&[2, 9, 0, 2, 1]).await.unwrap();
    let values: Vec<_> = values.iter().map(|value| value.as_deref().cloned()).collect();
    assert_eq!(values, [some("row 2"), None, some("row 0"), some("row 2"), some("row 1")]);
    assert_eq!(table.state().queries, [[2, 9, 0, 1]]);
}

#[tokio::test(start_paused = true)]
async fn a_lone_miss_on_an_idle_origin_goes_at_once() {
    let cache = Table::of(10, ms(5)).batched(&Seawall::in_process()).build().unwrap();
    let began = Instant::now();
    for id in 0..10 {
        get(&cache, id).await;
    }
    assert_eq!(began.elapsed(), ms(50));
}

#[tokio::test(start_paused = true)]
async fn batches_keep_to_their_size() {
    let table = Table::of(1000, ms(5));
    let cache = table.batched(&Seawall::in_process()).max_batch(300).build().unwrap();
    assert!(get_all(&cache, 0..1000).await.iter().all(Result::is_ok));
    assert_eq!(
        table.state().queries.iter().map(Vec::len).collect::<Vec<_>>(),
        [300, 300, 300, 100]
    );
}

#[tokio::test(start_paused = true)]
async fn one_bad_key_fails_alone() {
    let table = Table::of(64, ms(5));
    table.state().poison = Some(17);
    let answers = get_all(&table.batched(&Seawall::in_process()).build().unwrap(), 0..64).await;
    let failed: Vec<_> = (0..64).filter(|&id| answers[id].is_err()).collect();
    assert_eq!((failed, table.queries()), (vec![17], 13));
    assert_eq!(answers.into_iter().flatten().flatten().count(), 63);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_makes_the_batch_loader_panic_fails_alone() {
    let table = Table::of(64, ms(5));
    let cache = Seawall::in_process().cache("item").ttl(MINUTE).batch_loader(move |ids| {
        assert!(!ids.contains(&17), "no luck");
        table.clone().select(ids)
    });
    let mut answers = get_all(&cache.build().unwrap(), 0..64).await;
    assert!(answers.remove(17).unwrap_err().to_string().contains("the loader panicked"));
    assert!(answers.into_iter().all(|answer| answer.unwrap().is_some()));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_comes_back_in_another_spelling_fails_and_is_not_cached_as_absent() {
    let caseless = async |names: Vec<String>| {
        let found = names.iter().map(|name| name.to_lowercase()).filter(|name| name != "nobody");
        Ok::<_, BoxError>(Vec::from_iter(found.map(|name| (name, 1))))
    };
    let cache = Seawall::in_process().cache("user").ttl(MINUTE).batch_loader(caseless);
    let cache = cache.build().unwrap();
    let mut answers = join_all(["bob", "nobody", "Alice"].map(|name| cache.get(name))).await;
    let error = answers.pop().unwrap().unwrap_err().to_string();
    assert!(error.contains(r#"gave "alice", which was not asked for, and not "Alice""#), "{error}");
    assert!(matches!(answers[..], [Ok(Some(_)), Ok(None)]));
    assert_eq!(cache.explain("Alice").await.unwrap().state, KeyState::Failed);
}

#[tokio::test(start_paused = true)]
async fn a_row_too_many_is_ignored_when_none_is_missing() {
    let all = async |_| Ok::<_, BoxError>((0..10).map(|id| (id, format!("row {id}"))));
    let cache = Seawall::in_process().cache("item").ttl(MINUTE).batch_loader(all).build().unwrap();
    assert_eq!(get(&cache, 3).await, some("row 3"));
}
