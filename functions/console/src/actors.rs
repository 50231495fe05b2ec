//! Renders users and agents by name. A page calls `prefetch_agents` before it renders one.

use std::borrow::Borrow;

use domain::{agents::*, findings::Note};
use futures::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, try_join_all},
};
use shared::auth::ActorKind;

use crate::prelude::*;

impl PageContext {
    /// Loads the agents among `actors`. Only the first call on a page has an effect.
    pub fn prefetch_agents(
        &self,
        actors: impl IntoIterator<Item = impl Borrow<Actor>>,
    ) -> BoxFuture<'_, Result<()>> {
        let requests = actors
            .into_iter()
            .filter(|actor| actor.borrow().kind == ActorKind::Agent)
            .filter_map(|actor| actor.borrow().id.parse().ok())
            .unique()
            .map(|agent_id| self.invoke(&GET_AGENT, AgentId { agent_id }));
        let store_agents = |agents: Vec<AgentView>| {
            let entries = agents
                .into_iter()
                .map(|agent| (agent.id.to_string(), agent));
            self.agents.get_or_init(|| entries.collect());
        };
        try_join_all(requests).map_ok(store_agents).boxed()
    }

    pub async fn find_agents_by_name(&self, name: &str) -> Result<Vec<AgentView>> {
        let mut agents = Vec::new();
        let mut query = AgentQuery::by_name(name);
        loop {
            let list = self.invoke(&LIST_AGENTS, query).await?;
            agents.extend(list.agents.into_iter().filter(|agent| agent.has_name(name)));
            query = AgentQuery::by_name(name);
            query.paging.cursor = list.page.next_cursor;
            if query.paging.cursor.is_none() {
                return Ok(agents);
            }
        }
    }

    pub fn find_agent(&self, actor: &Actor) -> Option<&AgentView> {
        self.agents.get()?.get(&actor.id)
    }

    pub fn render_actor(&self, actor: &Actor) -> Html {
        if actor.kind != ActorKind::Agent {
            return render_name(&actor.id);
        }
        let agent = self.find_agent(actor);
        let name = agent.map_or("An agent", |agent| &agent.name);
        render_link("agents", &actor.id, render_name(name))
    }

    pub fn render_note(&self, note: Option<&Note>) -> Html {
        html! {
            @if let Some(note) = note {
                (render_block(&note.text, 2000))
                small { (self.render_actor(&note.by)) ", " (self.render_time(note.at)) }
            }
        }
    }
}
