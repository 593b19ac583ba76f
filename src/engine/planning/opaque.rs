//! Hides a large type from the compiler's proofs of `Send` and `Sync`.

use std::borrow::Borrow;
use std::ops::Deref;

/// A syntax tree or a plan is a cycle of hundreds of types, which rustc walks anew in each generic function and each
/// `async_trait` method that can reach it. That takes minutes. Behind a trait object it is walked once.
pub(crate) struct Opaque<T>(Box<dyn Borrow<T> + Send + Sync>);

impl<T> Opaque<T> {
    pub fn new(value: T) -> Self
    where
        T: Send + Sync + 'static,
    {
        Self(Box::new(value))
    }
}

impl<T> Deref for Opaque<T> {
    type Target = T;

    fn deref(&self) -> &T {
        Borrow::<T>::borrow(&*self.0)
    }
}
