use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use seawall::{
    BoxError, Event, FillOptions, LeaseOptions, MAX_DEPENDENCIES, Seawall, Source, depends_on,
    depends_on_for, found, without_inheriting,
};
use tokio::time::sleep;

use crate::table::*;

async fn is_loaded(cache: &Items, id: u64) -> bool {
    cache.read(&id).await.unwrap().source == Source::Origin
}

/// Key `n` depends on `artists:n`, and exists if it is odd.
fn songs(wall: &Seawall) -> seawall::CacheBuilder<u64, String> {
    wall.cache("song").ttl(MINUTE).jitter(0.0).loader(async |id: u64| {
        depends_on(format!("artists:{id}"));
        Ok::<_, BoxError>((id % 2 == 1).then(String::new))
    })
}

#[tokio::test(start_paused = true)]
async fn a_dependency_ends_a_value_an_absence_and_a_stale_value() {
    let wall = Seawall::in_process();
    let songs = songs(&wall).stale_while_refresh(MINUTE).build().unwrap();
    for (id, age) in [(1, ms(0)), (2, ms(0)), (3, MINUTE + ms(1))] {
        for tag in [format!("artists:{id}"), "artists:*".into()] {
            get(&songs, id).await;
            wall.invalidate_tags(["artists", "artists:9", "albums:*"]).await.unwrap();
            assert!(!is_loaded(&songs, id).await);
            sleep(age).await;
            wall.invalidate_tag(&tag).await.unwrap();
            assert!(is_loaded(&songs, id).await, "{tag}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_with_many_dependencies_ends_with_any_of_them() {
    let wall = Seawall::in_process();
    let pages = wall.cache("page").ttl(MINUTE).loader(async |count: u64| {
        (0..count).for_each(|id| depends_on(format!("artists:{id}")));
        found(String::new())
    });
    let (pages, most, mut events) =
        (pages.build().unwrap(), MAX_DEPENDENCIES as u64, wall.events());
    for id in [0, 500, most - 1] {
        assert!(is_loaded(&pages, most).await);
        assert_eq!(pages.read(&most).await.unwrap().source, Source::Local);
        wall.invalidate_tag(&format!("artists:{id}")).await.unwrap();
    }
    assert!(events.try_recv().is_err());
    assert!(is_loaded(&pages, most + 1).await && is_loaded(&pages, most + 1).await);
    assert!(matches!(events.try_recv(), Ok(Event::TooManyDependencies { .. })));
}

#[tokio::test(start_paused = true)]
async fn each_key_of_a_batch_has_its_own_dependencies() {
    let wall = Seawall::in_process();
    let songs = songs(&wall).batch_loader(async |ids: Vec<u64>| {
        depends_on("songs");
        ids.iter().for_each(|id| depends_on_for(id, format!("artists:{id}")));
        Ok::<_, BoxError>(ids.into_iter().map(|id| (id, String::new())))
    });
    let songs = songs.build().unwrap();
    songs.get_many(&[1, 2]).await.unwrap();
    assert_eq!(songs.stats().origin_calls, 1);
    wall.invalidate_tag("artists:1").await.unwrap();
    assert!(is_loaded(&songs, 1).await && !is_loaded(&songs, 2).await);
    wall.invalidate_tag("songs").await.unwrap();
    assert!(is_loaded(&songs, 2).await);
}

#[tokio::test(start_paused = true)]
async fn a_load_inherits_tags_and_dependencies_but_no_keys() {
    for is_cached in [false, true] {
        let wall = Seawall::in_process();
        let songs = songs(&wall).tags(|id| vec![format!("song-{id}")]).build().unwrap();
        let inner = songs.clone();
        let pages = wall.cache("page").ttl(MINUTE).loader(move |id: u64| {
            let songs = inner.clone();
            async move {
                get(&songs, id).await;
                without_inheriting(get(&songs, 5)).await;
                found(String::new())
            }
        });
        let pages = pages.build().unwrap();
        for tag in ["artists:1", "artists:*", "song-1"] {
            if is_cached {
                get(&songs, 1).await;
            }
            assert!(is_loaded(&pages, 1).await);
            songs.invalidate(&1).await.unwrap();
            wall.invalidate_tags(["artists:5", "song-5"]).await.unwrap();
            assert!(!is_loaded(&pages, 1).await);
            wall.invalidate_tag(tag).await.unwrap();
        }
        assert!(is_loaded(&pages, 1).await);
    }
}

#[tokio::test(start_paused = true)]
async fn an_inherited_tag_that_is_invalidated_during_the_outer_load_fences_it() {
    let (wall, loads) = (Seawall::in_process(), Arc::new(AtomicUsize::new(0)));
    let (songs, counted) = (songs(&wall).build().unwrap(), loads.clone());
    let pages = wall.cache("page").ttl(MINUTE).loader(move |id: u64| {
        let (songs, load) = (songs.clone(), counted.fetch_add(1, SeqCst));
        async move {
            get(&songs, id).await;
            sleep(ms(100)).await;
            found(load.to_string())
        }
    });
    let pages = pages.build().unwrap();
    let early = spawn_get(&pages, 1);
    sleep(ms(50)).await;
    wall.invalidate_tag("artists:1").await.unwrap();
    assert_eq!(get(&pages, 1).await, some("1"));
    assert_eq!(early.await.unwrap(), some("0"));
}

#[tokio::test(start_paused = true)]
async fn a_lease_inherits_from_the_leases_within_it() {
    let wall = Seawall::in_process();
    let items: Items = wall.cache("item").ttl(MINUTE).build().unwrap();
    let outer = items.lease(&1, None).await.unwrap().lease.unwrap();
    let within = LeaseOptions::new().within(*outer.token());
    for (id, options) in [(2, within), (3, within.without_inheriting())] {
        let inner = items.lease_with(&id, options).await.unwrap().lease.unwrap();
        let tags = FillOptions::new().depends_on([format!("tag {id}")]);
        assert!(items.fill_with(&id, inner, None, tags).await.unwrap());
    }
    assert!(items.fill(&1, outer, "outer".into(), None).await.unwrap());
    wall.invalidate_tag("tag 3").await.unwrap();
    assert_eq!(get(&items, 1).await, some("outer"));
    wall.invalidate_tag("tag 2").await.unwrap();
    assert!(items.get(&1).await.is_err());
}
