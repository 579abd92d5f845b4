use seawall::Seawall;
use tokio::time::sleep;

use crate::table::*;

#[tokio::test(start_paused = true)]
async fn the_hottest_keys_are_reported_with_their_rates_and_forgotten_when_they_cool() {
    let wall = Seawall::in_process();
    let cache = Table::of(0, ms(0)).cache(&wall).build().unwrap();
    for second in 0..5 {
        for read in 0..2000 {
            for id in [7, 7, 7, 9, 100 + second * 2000 + read] {
                get(&cache, id).await;
            }
        }
        sleep(ms(1000)).await;
    }
    let hot: Vec<_> = wall.hot_keys().into_iter().map(|it| (it.key, it.reads_per_second)).collect();
    assert_eq!(hot, [("item:7".to_owned(), 6000.0), ("item:9".to_owned(), 2000.0)]);
    sleep(ms(20_000)).await;
    assert_eq!(wall.hot_keys(), []);
}

#[tokio::test(start_paused = true)]
async fn rates_stay_true_when_reads_are_only_sampled() {
    let wall = Seawall::in_process();
    let cache = Table::of(4, ms(0)).cache(&wall).build().unwrap();
    get_all(&cache, 0..4).await;
    for read in 0..800_000 {
        cache.try_inspect(&[0, 1, 0, 2, 0, 1, 0, 3][read % 8], |_| ()).unwrap();
    }
    for (hot, expected) in wall.hot_keys().iter().zip([400_000.0, 200_000.0, 100_000.0]) {
        assert!((hot.reads_per_second / expected - 1.0).abs() < 0.02, "{hot:?}");
    }
    assert_eq!(wall.hot_keys().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_is_seen_at_once_by_a_spread_key() {
    let table = Table::of(1, ms(0));
    let cache = table.cache(&Seawall::in_process()).local(false).spread(3).build().unwrap();
    for _ in 0..300 {
        get(&cache, 0).await;
    }
    table.set(0, "new");
    cache.invalidate(&0).await.unwrap();
    for _ in 0..300 {
        assert_eq!(get(&cache, 0).await, some("new"));
        sleep(ms(10)).await;
    }
    assert_eq!(table.queries(), 2);
}
