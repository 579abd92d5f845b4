//! Whether each followed origin is set up to be followed.

use seawall_origins::follow::{self, Readiness, Subject};

use crate::config::{Config, ConfigError, OriginSettings};

/// What one followed origin lacks for its routes and row tags.
pub(crate) struct FollowCheck<'a> {
    pub origin: &'a OriginSettings,
    pub subjects: Vec<Subject>,
    pub readiness: Result<Readiness, seawall_origins::Failure>,
}

impl<'a> FollowCheck<'a> {
    pub async fn of_each_origin(config: &'a Config) -> Vec<Self> {
        let checks = config.origins.iter().filter_map(|origin| {
            let following = origin.following.as_ref()?;
            let routes = config.routes.iter().filter(|it| it.origin.as_ref() == Some(&origin.name));
            let subjects = routes.flat_map(|route| &route.subject).chain(&following.row_tags);
            let subjects = Vec::from_iter(subjects.cloned());
            (!subjects.is_empty()).then_some(async move {
                let readiness = follow::check(&following.primary, &subjects).await;
                Self { origin, subjects, readiness }
            })
        });
        futures_util::future::join_all(checks).await
    }

    /// Fails if a route reads a table that its `follow` leaves out. What is wrong with the database
    /// itself stops no server: the follower raises an alert, and `follow_lag` bounds the harm.
    pub async fn refuse_omissions(config: &Config) -> Result<(), ConfigError> {
        for FollowCheck { subjects, readiness, .. } in FollowCheck::of_each_origin(config).await {
            let problems = readiness.iter().flat_map(|readiness| &readiness.problems);
            for problem in problems.filter(|problem| problem.is_omission) {
                let subject = problem.subject.map(|position| &subjects[position]);
                if let Some(route) = config.routes.iter().find(|it| it.subject.as_ref() == subject)
                {
                    return Err(route.place.error("follow", &problem.text));
                }
            }
        }
        Ok(())
    }
}
