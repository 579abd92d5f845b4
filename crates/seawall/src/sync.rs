//! The locks and atomics behind whatever a read trusts. Under the `model-check` feature, the
//! unit tests get loom's instead, and the `models` modules try every order of their use.

#[cfg(not(all(test, feature = "model-check")))]
pub(crate) use {
    arc_swap::ArcSwapOption,
    crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard},
    parking_lot::{Mutex, MutexGuard},
    std::sync::atomic,
};

#[cfg(all(test, feature = "model-check"))]
pub(crate) use self::modelled::*;

#[cfg(all(test, feature = "model-check"))]
mod modelled {
    use std::ops::Deref;
    use std::sync::Arc;

    pub use loom::sync::{
        MutexGuard, RwLock as ShardedLock, RwLockReadGuard as ShardedLockReadGuard, atomic,
    };
    use loom::thread::{Builder, JoinHandle};

    #[derive(Default)]
    pub struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }

    /// Loom sees only the index of the current value, so loads don't order each other.
    pub struct ArcSwapOption<T> {
        current: atomic::AtomicUsize,
        values: parking_lot::Mutex<Vec<Option<Arc<T>>>>,
    }

    impl<T> Default for ArcSwapOption<T> {
        fn default() -> Self {
            Self { current: Default::default(), values: vec![None].into() }
        }
    }

    impl<T> ArcSwapOption<T> {
        pub fn load(&self) -> impl Deref<Target = Option<Arc<T>>> {
            let current = self.current.load(atomic::Ordering::Acquire);
            Box::new(self.values.lock()[current].clone())
        }

        pub fn store(&self, value: Option<Arc<T>>) {
            let mut values = self.values.lock();
            let next = values.len();
            values.push(value);
            drop(values);
            self.current.swap(next, atomic::Ordering::AcqRel);
        }
    }

    /// Runs `test` in every order that takes at most three preemptions.
    pub fn model(test: fn()) {
        let mut model = loom::model::Builder::new();
        (model.preemption_bound, model.max_branches) = (Some(3), 100_000);
        model.check(move || spawn(test).join().unwrap());
    }

    /// Loom's own stacks are too small for a build without optimization.
    pub fn spawn<T: Send + 'static>(run: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        Builder::new().stack_size(1 << 16).spawn(run).unwrap()
    }
}
