"""Gives each debiasing method one colour and one marker, which are the same in every figure.

Either of the two alone tells the methods apart. A method's *place* is its index in both lists. The
`Legend` says how a report shows each method.
"""

from fairsure.report.views import Legend

# Okabe and Ito's colours, then Tol's muted ones: both are safe for colour-blind readers.
COLOURS = [
    *("#000000", "#0072B2", "#E69F00", "#D55E00", "#CC79A7", "#56B4E9", "#009E73", "#999933"),
    *("#332288", "#882255", "#777777", "#CC6677", "#AA4499", "#661100", "#44AA99", "#117733"),
    *("#DDCC77", "#6699CC"),
]
# A marker is one of matplotlib's one-character codes, or its tuple for a star or an asterisk,
# which begins with the number of points.
Marker = str | tuple[int, int, float]
MARKERS: list[Marker] = [*"os^vDPX<>p*d", (4, 1, 0), (6, 2, 0), *"h1x+H"]
BUILT_IN_METHODS = 14  # the methods that ship with fairsure have the places 0 to 13
FIRST_SHARED_PLACE = 11  # from here on, an absent built-in method leaves its place to other models


def place_of(method: str, legend: Legend) -> int:
    """Return a method's index in the lists of colours and markers.

    `legend.methods` has an entry for each method in the report. A built-in method's place is its
    entry's `order`, which is its position in tables. Other models, such as a method that the user
    wrote or a model that was trained elsewhere, have a larger `order`, and take the free places in
    turn.
    """
    orders = {name: entry.order for name, entry in legend.methods.items()}
    if orders[method] < BUILT_IN_METHODS:
        return orders[method]
    other_models = [name for name, order in orders.items() if order >= BUILT_IN_METHODS]
    taken_places = {order for order in orders.values() if order < BUILT_IN_METHODS}
    first_place = FIRST_SHARED_PLACE if taken_places else 0  # An audit has no built-in method.
    shared_places = range(first_place, BUILT_IN_METHODS + len(other_models))
    free_places = [place for place in shared_places if place not in taken_places]
    return free_places[other_models.index(method)]


def colour(place: int) -> str:
    """Return the colour at this index. After the last colour the list starts again."""
    return COLOURS[place % len(COLOURS)]


def marker(place: int) -> Marker:
    """Return the marker at this index. After the last marker the list starts again."""
    return MARKERS[place % len(MARKERS)]
