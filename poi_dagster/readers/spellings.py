"""The headers by which each column is recognised."""

import re
import unicodedata
from collections.abc import Mapping

# For each column, tiers of spellings (lower case, letters and digits only). An earlier tier wins.
Spellings = Mapping[str, tuple[str, ...]]
POSITION: Spellings = {
    "latitude": (
        "latitude lat poilatitude venuelatitude placelatitude venuelat poilat latitudedeg latdeg",
        "locationlat locationlatitude venuelocationlat coordinateslatitude",
    ),
    "longitude": (
        "longitude lon lng long poilongitude venuelongitude placelongitude venuelon venuelng poilon "
        "longitudedeg londeg",
        "locationlon locationlng locationlongitude venuelocationlng coordinateslongitude",
    ),
    "geometry": ("geometry geom thegeom wkt", "coordinates point"),
}
PLACE: Spellings = {
    "poi_id": (
        "poiid venueid placeid locationid spotid locid businessid itemid storeid fsqplaceid",
        "poi venue place location spot item",
    ),
    **POSITION,
    "category": (
        "category categoryname poicatname poicategory poicategoryname venuecategory venuecategoryname "
        "placecategory spotcategories categories venuecategories catname",
        "venuetype placetype poitype cat",
        "type",
    ),
    "name": ("poiname venuename placename locationname spotname", "name"),
    "address": ("address streetaddress fulladdress addr", "street"),
}
FLAGS: Spellings = {
    "closed": ("closed isclosed", "permanentlyclosed ispermanentlyclosed"),
    "private": ("private isprivate",),
}
PLACE_LIST: Spellings = {**PLACE, **FLAGS, "poi_id": (PLACE["poi_id"][0], "id", PLACE["poi_id"][1])}
CHECKIN: Spellings = {
    "user_id": (
        "userid uid customerid visitorid memberid personid",
        "user customer visitor username deviceid",
    ),
    "time": (
        "utctime timeutc utctimestamp timestamputc utcdatetime datetimeutc checkintimeutc",
        "time timestamp datetime checkintime checkedinat checkinat visitedat visittime eventtime ts epoch "
        "unixtime timestampms epochms",
        "createdat localtime localdatetime timelocal",
    ),
    "date": ("date checkindate visitdate localdate utcdate",),
    "utc_offset": (
        "utcoffset timezoneoffset tzoffset offset utcoffsetminutes timezoneoffsetinminutes",
        "timezone tz",
    ),
    "trajectory_id": ("trajectoryid", "pseudosessiontrajectoryid trailid"),
    **PLACE,
}
EVENT: Spellings = {
    "start": (
        "start starts begin begins dtstart startsat startat startdatetime eventstart eventstartdatetime",
        "datetime eventdatetime when from",
    ),
    "date": ("startdate eventstartdate begindate", "date eventdate", "day"),
    "time": ("starttime eventstarttime begintime", "time eventtime"),
    "end": ("end ends dtend endsat endat enddatetime eventend eventenddatetime finish", "until to"),
    "end_date": ("enddate eventenddate",),
    "end_time": ("endtime eventendtime",),
    "all_day": ("allday alldayevent isallday",),
    "status": ("status eventstatus",),
    "cancelled": ("cancelled canceled iscancelled iscanceled",),
    "title": ("title summary subject eventname eventtitle", "event name", "description"),
    "category": ("category categories eventcategory", "eventtype", "type"),
    "venue": ("venue venuename eventvenue", "location eventlocation locationname", "place"),
    "published": ("published publishedat publicationdate publishdate announced announcedat",),
    "source": ("source", "url link"),
    **POSITION,
}
NOT_A_USER = re.compile(
    "^(?!.*user).*(?:city|country|state|region|postal|zip|categor|type|venue|place|poi|latit|longit|"
    "time|date|day|month|year|hour)"
)
"""A column with such a header describes a visit, and does not say who made it."""


def simplified(header: str) -> str:
    """RecBole writes each column's type after its name."""
    name = re.sub(r":(?:token|float)(?:_seq)?$", "", unicodedata.normalize("NFKC", header).casefold())
    return re.sub(r"[\W_]+", "", name)
