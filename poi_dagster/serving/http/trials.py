"""A city's trial behind the service.

A side with models of its own is a `CityService` that takes no writes. It learns of them from the record, as another
worker would.
"""

from poi_dagster.errors import PoiError
from poi_dagster.serving.answers import Row
from poi_dagster.serving.completing import known_id
from poi_dagster.serving.http.asking import warm_up
from poi_dagster.serving.http.city_service import CityService
from poi_dagster.serving.http.schemas import Ask
from poi_dagster.serving.live import LiveCity
from poi_dagster.serving.sides import cannot_answer, live_side
from poi_dagster.store.trials import Trial


class ServedTrial:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.services: dict[int, CityService] = {}
        """By release, for those whose models are not the ones in service."""
        self.is_loaded = [False, False]

    def load(self, index: int, live: LiveCity, ready: set[str]) -> None:
        """Loads the side, and asks it once. `live` and `ready` are what `loaded` gave, and are not yet in use."""
        side = self.trial.sides[index]
        try:
            if side.release not in self.services and (own := live_side(side, live)) is not live:
                self.services[side.release] = CityService(own, set())
            if service := self.services.get(side.release):
                live, ready = service.live, service.ready
            if side.method:
                live.answers.recommender(side.method)
            ready |= warm_up(live, {side.method} if side.method else set())
            if side.method and side.method not in ready:
                raise PoiError(
                    f"Here {side.method} ranks by asking a chat model, and no request waits on one."
                )
        except PoiError as error:
            raise cannot_answer(side, live, error) from error
        self.is_loaded[index] = True

    def side_of(self, ask: Ask, live: LiveCity) -> int | None:
        """Someone with no id, and a request that names its method, take no part."""
        user_id = ask.user_id or next(filter(None, (visit.user_id for visit in ask.checkins or ())), None)
        return self.trial.side_of(known_id(user_id, live.present)) if user_id and not ask.method else None

    async def recommend(self, index: int, ask: Ask, served: CityService) -> list[Row]:
        side = self.trial.sides[index]
        # No stamp tells of a write to a read-only home, not even of this process's own.
        if (service := self.services.get(side.release)) and served.live.city.home.is_read_only:
            await service.catch_up()
        return await (service or served).recommend(ask.model_copy(update={"method": side.method}))
