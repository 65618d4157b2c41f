//! Walking a list that comes a page at a time.

use topicmesh_admin::{
    Client, ListConnections, ListDeadLetters, ListGroups, ListLastValues, ListMessages,
    ListSubscriptions, ListVhosts, MAX_PAGE, Page, Route,
};

use topicmesh_resources::ROOT_VHOST;

use super::output::{Listing, Row, note, safe};

/// A request whose reply is one page.
pub trait Paged: Route<Reply = Page<Self::Item>> {
    type Item;

    fn turn_to(&mut self, after: Option<String>, limit: usize);
}

macro_rules! paged {
    ($($request:ty => $item:ty),*) => {$(
        impl Paged for $request {
            type Item = $item;

            fn turn_to(&mut self, after: Option<String>, limit: usize) {
                (self.after, self.limit) = (after, Some(limit));
            }
        }
    )*};
}

paged!(
    ListConnections => topicmesh_admin::Connection,
    ListDeadLetters => topicmesh_admin::DeadLetter,
    ListGroups => topicmesh_admin::Group,
    ListLastValues => topicmesh_admin::LastValue,
    ListMessages => String,
    ListSubscriptions => topicmesh_admin::Subscription
);

/// Which part of a list is wanted. The default is all of it.
#[derive(clap::Args, Default)]
pub struct Window {
    /// Show at most this many [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Go on from where an earlier --limit stopped
    #[arg(long, value_name = "CURSOR", allow_hyphen_values = true)]
    after: Option<String>,
}

impl Window {
    /// Hands over each item, holding one page at a time. Gives the cursor if there may be more.
    pub async fn walk<R: Paged>(
        &self,
        client: &mut Client,
        mut request: R,
        mut each: impl FnMut(R::Item) -> anyhow::Result<()>,
    ) -> anyhow::Result<Option<String>> {
        let mut left = self.limit.map_or(usize::MAX, |limit| limit as usize);
        let mut after = self.after.clone();
        loop {
            request.turn_to(after, left.min(MAX_PAGE));
            let Page { items, next } = client.call(&request).await?;
            left = left.saturating_sub(items.len());
            items.into_iter().try_for_each(&mut each)?;
            if next.is_none() || left == 0 {
                return Ok(next);
            }
            after = next;
        }
    }

    /// Prints the items, or says `empty`.
    pub async fn print<R: Paged, T: Row>(
        &self,
        client: &mut Client,
        request: R,
        mut listing: Listing,
        row: impl Fn(R::Item) -> T,
        empty: &str,
    ) -> anyhow::Result<()> {
        let next = self.walk(client, request, |item| Ok(listing.push(&row(item))?)).await?;
        Self::finish(listing, next, empty)
    }

    /// As [`Window::print`], for each virtual host in turn unless one was named. The limit is for
    /// each.
    pub async fn print_in_all_vhosts<R: Paged + Clone, T: Row>(
        &self,
        client: &mut Client,
        request: R,
        mut listing: Listing,
        row: impl Fn(R::Item) -> T,
        empty: &str,
    ) -> anyhow::Result<()> {
        let is_one = client.vhost.is_some() || self.after.is_some();
        // A shard of an earlier release has only the one, and no route to say so.
        let vhosts =
            if is_one { Vec::new() } else { client.call(&ListVhosts {}).await.unwrap_or_default() };
        if vhosts.iter().all(|name| name == ROOT_VHOST) {
            return self.print(client, request, listing, row, empty).await;
        }
        let mut hints = Vec::new();
        for vhost in vhosts {
            listing.enter(&vhost);
            client.vhost = Some(vhost.clone());
            let next =
                self.walk(client, request.clone(), |item| Ok(listing.push(&row(item))?)).await?;
            hints.extend(next.map(|next| [vhost, next].map(|word| safe::shell_word(&word))));
        }
        listing.finish(empty)?;
        for [vhost, next] in hints {
            note(&format!("For more, add --vhost {vhost} --after {next}"));
        }
        Ok(())
    }

    /// Ends a listing that [`Window::walk`] filled, and says how to get the rest.
    pub fn finish(listing: Listing, next: Option<String>, empty: &str) -> anyhow::Result<()> {
        listing.finish(empty)?;
        if let Some(next) = next {
            note(&format!("For more, add --after {}", safe::shell_word(&next)));
        }
        Ok(())
    }
}
