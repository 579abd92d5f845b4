//! The seeded schedule of faults. Each is noted in every route's history.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use seawall_testkit::history::FaultKind;
use seawall_testkit::{AnyStore, Link};
use tokio::time::sleep;

use super::SERVERS;
use super::fleet::Fleet;
use super::route::Route;
use super::store::{Store, await_service};
use crate::support::ms;

const FOR_GOOD: Duration = Duration::from_secs(1 << 20);
/// On both sides of a call's deadline, a lease's life and `max_lag`.
const LENGTHS: [u64; 5] = [5, 300, 900, 2500, 4000];
const CALMS: [u64; 3] = [500, 4000, 9000];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Server,
    Node,
    Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    /// Its connections close.
    Kill,
    /// Its connections stay open, and nothing answers.
    Freeze,
}

#[derive(Clone, Copy)]
struct Blow {
    harm: Harm,
    /// Which server, node or link.
    index: usize,
    after: Duration,
    lasts: Duration,
}

pub struct Weather<'a> {
    rng: Rng,
    routes: &'a [Arc<Route>],
    pub tally: BTreeMap<(Target, Harm), usize>,
}

impl<'a> Weather<'a> {
    pub fn new(seed: u64, routes: &'a [Arc<Route>]) -> Self {
        Self { rng: Rng::with_seed(seed), routes, tally: BTreeMap::new() }
    }

    pub async fn calm(&mut self) {
        sleep(ms(self.rng.choice(CALMS).unwrap())).await;
    }

    pub async fn random_storm(&mut self, fleet: &mut Fleet, store: &mut Store) {
        let harms = [(); 3]
            .map(|()| self.rng.choice([None, None, Some(Harm::Kill), Some(Harm::Freeze)]).unwrap());
        self.storm(fleet, store, harms, &LENGTHS).await;
    }

    pub async fn each_fault_briefly(&mut self, fleet: &mut Fleet, store: &mut Store) {
        for harm in [Harm::Freeze, Harm::Kill] {
            self.storm(fleet, store, [Some(harm); 3], &[700]).await;
        }
    }

    /// Harms a server, a node and a link, at times that may overlap.
    async fn storm(
        &mut self,
        fleet: &mut Fleet,
        store: &mut Store,
        [server, node, link]: [Option<Harm>; 3],
        lengths: &[u64],
    ) {
        let mut plan = |target, harm: Option<Harm>, count| {
            *self.tally.entry((target, harm?)).or_default() += 1;
            let (index, after) = (self.rng.usize(..count), ms(self.rng.u64(..1000)));
            Some(Blow { harm: harm?, index, after, lasts: ms(*self.rng.choice(lengths)?) })
        };
        let server = plan(Target::Server, server, SERVERS);
        let node = plan(Target::Node, node, store.servers.nodes().count());
        let link = plan(Target::Link, link, store.links.len());
        // If the server behind the link is replaced meanwhile, its successor is cut off too.
        let cut_off = link.map_or(Vec::new(), |link| match store.shares_links() {
            true => vec![FaultKind::Store],
            false => {
                let replaced = server.filter(|it| it.harm == Harm::Kill && it.index == link.index);
                let processes = [fleet.process(link.index)].into_iter();
                processes.chain(replaced.map(|_| fleet.started)).map(FaultKind::Process).collect()
            }
        });
        tokio::join!(
            self.harm_server(server, fleet),
            self.harm_node(node, &mut store.servers),
            self.harm_link(link, &store.links, &cut_off),
        );
    }

    async fn harm_server(&self, blow: Option<Blow>, fleet: &mut Fleet) {
        let Some(Blow { harm, index, after, lasts }) = blow else { return };
        sleep(after).await;
        let fault = self.begin(&[FaultKind::Process(fleet.process(index))]);
        match harm {
            Harm::Kill => {
                fleet.kill(index);
                sleep(lasts).await;
                fleet.restart(index).await;
            }
            Harm::Freeze => {
                fleet.freeze(index);
                sleep(lasts).await;
                fleet.thaw(index);
                self.end(fault);
            }
        }
    }

    async fn harm_node(&self, blow: Option<Blow>, servers: &mut AnyStore) {
        let Some(Blow { harm, index, after, lasts }) = blow else { return };
        sleep(after).await;
        let (node, fault) = (servers.nodes_mut().remove(index), self.begin(&[FaultKind::Store]));
        match harm {
            Harm::Kill => {
                node.kill();
                sleep(lasts).await;
                node.restart().await;
            }
            Harm::Freeze => {
                node.freeze();
                sleep(lasts).await;
                node.thaw();
            }
        }
        await_service(servers, index).await;
        self.end(fault);
    }

    async fn harm_link(&self, blow: Option<Blow>, links: &[Link], cut_off: &[FaultKind]) {
        let Some(Blow { harm, index, after, lasts }) = blow else { return };
        sleep(after).await;
        let fault = self.begin(cut_off);
        match harm {
            Harm::Kill => links[index].cut(),
            Harm::Freeze => links[index].silence(),
        }
        sleep(lasts).await;
        links[index].heal();
        self.end(fault);
    }

    /// Notes faults that last until they are ended, and gives their places in each history.
    fn begin(&self, kinds: &[FaultKind]) -> Vec<(&Route, usize)> {
        let mut places = Vec::new();
        for route in self.routes {
            let mut history = route.history.lock();
            places.extend(kinds.iter().map(|it| (&**route, history.fault(it.clone(), FOR_GOOD))));
        }
        places
    }

    fn end(&self, places: Vec<(&Route, usize)>) {
        for (route, index) in places {
            let mut history = route.history.lock();
            history.faults[index].during.end = history.now();
        }
    }
}
