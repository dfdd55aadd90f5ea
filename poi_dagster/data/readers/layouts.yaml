# What is known of the files that people bring. The readers have no branch for any one data set.

# The headers by which each column is recognised, in lower case with letters and digits only. An earlier item wins.
spellings:
  position:
    latitude: [latitude lat poilatitude venuelatitude placelatitude venuelat poilat latitudedeg latdeg,
      locationlat locationlatitude venuelocationlat coordinateslatitude, stoplat latitudee7 late7 latitudee6 late6]
    longitude: [longitude lon lng long poilongitude venuelongitude placelongitude venuelon venuelng poilon
      longitudedeg londeg, locationlon locationlng locationlongitude venuelocationlng coordinateslongitude,
      stoplon longitudee7 lnge7 lone7 longitudee6 lnge6 lone6]
    lat_lon: [latlon latlng latlong]
    lon_lat: [lonlat lnglat longlat]
    geometry: [geometry geom thegeom wkt, coordinates point]
  place:
    poi_id: [&ids poiid venueid placeid locationid spotid locid businessid itemid storeid fsqplaceid,
      &words poi venue place location spot item, &stops stopid stationid]
    category: [category categoryname poicatname poicategory poicategoryname venuecategory venuecategoryname
      placecategory spotcategories categories venuecategories catname, categoriesname categories0name venuecategories0name,
      venuetype placetype poitype cat, type]
    name: [poiname venuename placename locationname spotname, name, stopname stationname, storename, shopname,
      businessname, branchname, sitename, title, station, store, shop, stop, venue, place]
    address: [address streetaddress fulladdress addr, street]
  place_list:
    poi_id: [*ids, id, *words, *stops]
    closed: [closed isclosed, permanentlyclosed ispermanentlyclosed]
    open: [isopen, isactive, open, active, inservice, enabled]
    status: [operatingstatus, businessstatus, stationstatus, storestatus, status, statusvalue]
    private: [private isprivate]
    opening_hours: [openinghours tagsopeninghours, openhours businesshours openingtimes]
  checkin:
    user_id: [userid uid customerid visitorid memberid personid, user customer visitor username deviceid]
    time: [utctime timeutc utctimestamp timestamputc utcdatetime datetimeutc checkintimeutc,
      time timestamp datetime checkintime checkedinat checkinat visitedat visittime eventtime ts epoch unixtime
      timestampms epochms, createdat localtime localdatetime timelocal, startedat starttime starttimestamp arrivedat]
    date: [date checkindate visitdate localdate utcdate, startdate]
    utc_offset: [utcoffset timezoneoffset tzoffset offset utcoffsetminutes timezoneoffsetinminutes, timezone tz]
    trajectory_id: [trajectoryid, pseudosessiontrajectoryid trailid]
    event: []  # known by its words
  event:
    start: [start starts begin begins dtstart startsat startat startdatetime eventstart eventstartdatetime,
      datetime eventdatetime when from]
    date: [startdate eventstartdate begindate, date eventdate, day]
    time: [starttime eventstarttime begintime, time eventtime]
    end: [end ends dtend endsat endat enddatetime eventend eventenddatetime finish, until to]
    end_date: [enddate eventenddate]
    end_time: [endtime eventendtime]
    all_day: [allday alldayevent isallday]
    status: [status eventstatus]
    cancelled: [cancelled canceled iscancelled iscanceled]
    title: [title summary subject eventname eventtitle, event name, description]
    category: [category categories eventcategory, eventtype, type]
    venue: [venue venuename eventvenue, location eventlocation locationname, place]
    published: [published publishedat publicationdate publishdate announced announcedat]
    source: [source, url link]

# What the cells of some columns say, as patterns for the same lower-case letters and digits.
words:
  # A geofence's `event`.
  entering: (user|did|geofence|transition|zone|region)*(enter(ed|ing)?|entry|arriv(ed?|al))(geofence|place|region|zone)?
    |(check|clock|tap)?in
  leaving: (user|did|geofence|transition|zone|region)*(exit(ed|ing)?|leav(e|ing)|left|depart(ed|ure)?)
    (geofence|place|region|zone)?|(check|clock|tap)?out
  # A place's `status`. Foursquare's `duplicate` is a real place, which is listed twice.
  open: (is)?(open(ed)?|active|(in)?service|(in)?operation(al)?|operati(ng|ve)|available|enabled|installed|online|live|ok)
    |existing|duplicate
  closed: (permanently|temporarily|temp)?closed(permanently|temporarily|down)?|removed|deleted?|decommissioned|retired
    |(not|non|in|un|outof|nolonger)(open|active|(in)?service|(in)?operation(al)?|operati(ng|ve)|available|installed)
    |outof(order|business)|disabled|offline|suspended|demolished|planned|proposed|comingsoon|underconstruction
    |does(nt|not)exist|inappropriate
  private: private(venue)?

# Public layouts of check-ins and of places. `Layout`, in layouts.py, explains the keys.
checkins:
  Foursquare NYC and Tokyo:
    cells: [.*, .*, .*, .*, &number '-?[\d.,]+(E[+-]\d+)?', *number, .*, &foursquare_time '\w{3} \w{3} +\d\d? \d.*']
    columns: {user_id: 1, poi_id: 2, category: 4, latitude: 5, longitude: 6, utc_offset: 7, time: 8}
  Foursquare global:
    cells: [.*, .*, *foursquare_time, *number]
    columns: {user_id: 1, poi_id: 2, time: 3, utc_offset: 4}
  SNAP Gowalla:
    cells: [.*, '\d{4}-\d\d-\d\d[T ].*(Z|[+-]\d\d:?\d\d)', *number, *number, .*]
    columns: {user_id: 1, time: 2, latitude: 3, longitude: 4, poi_id: 5}
  Massive-STEPS: {headers: trail_id user_id venue_id timestamp, columns: {trajectory_id: trail_id}, clock: UTC}
  LLM4POI:
    headers: UTCTimeOffset pseudo_session_trajectory_id
    columns: {time: UTCTimeOffset, trajectory_id: pseudo_session_trajectory_id}
    clock: local
  LibCity: {headers: dyna_id entity_id location, columns: {user_id: entity_id, category: none}}
  trackintel: {headers: user_id started_at finished_at, columns: {time: started_at, geometry: geom geometry center}}
  Google Timeline:
    headers: visit.topCandidate.placeId
    columns: {user_id: none, poi_id: visit.topCandidate.placeId, category: visit.topCandidate.semanticType,
      lat_lon: visit.topCandidate.placeLocation.latLng visit.topCandidate.placeLocation,
      time: startTime, utc_offset: startTimeTimezoneUtcOffsetMinutes}
    left_out: [visit.hierarchyLevel, '[1-9].*', another visit around it]
    category: &home_or_work (?i).*?(home|work|$)
  Google Takeout:
    headers: placeVisit.location.placeId|activitySegment.duration.startTimestamp|activitySegment.duration.startTimestampMs
    columns: {user_id: none, poi_id: placeVisit.location.placeId, category: placeVisit.location.semanticType,
      latitude: placeVisit.location.latitudeE7, longitude: placeVisit.location.longitudeE7,
      name: placeVisit.location.name, address: placeVisit.location.address,
      time: placeVisit.duration.startTimestamp placeVisit.duration.startTimestampMs}
    category: *home_or_work
places:
  Foursquare global:
    cells: [.*, *number, *number, .*, '[A-Z]{2}']
    columns: {poi_id: 1, latitude: 2, longitude: 3, category: 4}
  LibCity: {headers: geo_id coordinates, columns: {poi_id: geo_id, lon_lat: coordinates}}
  trackintel: {headers: id user_id center, columns: {geometry: center}}
  Yelp:
    headers: business_id categories
    columns: {address: address full_address}
    category: (Beer, Wine & Spirits|Books, Mags, Music & Video|Used, Vintage & Consignment|[^,]*)
  Foursquare OS Places:
    headers: fsq_place_id
    columns: {poi_id: fsq_place_id, category: fsq_category_labels, closed: date_closed, status: unresolved_flags}
    closed: .+
    # The last step of the first path. A step may hold commas, so the next path is known by its first step.
    category: (?:[^>]*? > )*?([^>]*?)(?:, (?:Event|Retail|(?:Arts|Business|Community|Dining|Health|Landmarks|Sports|Travel)
      and [\w ]+)(?:(?:,| >) .*)?)?$
  Overture:
    headers: id names.primary
    columns: {name: names.primary, category: categories.primary taxonomy.primary basic_category,
      address: addresses}
  GTFS:
    headers: stop_id location_type
    left_out: [location_type, '[234]([.,]0)?', 'the type of an entrance, a node or a boarding area']

# Folders that hold more than what is read. One has a layout if each pattern matches exactly one file.
folders:
  LLM4POI: {train: train_sample.csv, validation: validate_sample_with_traj.csv, test: test_sample_with_traj.csv}
  LibCity: {checkins: '*.dyna', places: '*.geo'}
  RecBole: {checkins: '*.inter', places: '*.item'}
  GTFS: {places: stops.txt}
  GBFS: {places: station_information.json}

# Where a JSON object that holds several lists keeps its rows. An earlier key wins.
lists: [features, items, data, results, semanticSegments, timelineObjects, stations]
