# The words by which a category's kind is known. They cover Foursquare's, Gowalla's, OpenStreetMap's, Overture's and Yelp's
# names in English. Each is a pattern for whole words, in lower case with no punctuation, and may also be plural.

# These are taken out first, since they only sound like what follows.
false_friends: [health food, 'health (and )?(beauty|fitness)( service)?', health club, health spa, health market, temple bar,
  adult education, pet clinic, animal hospital, massage clinic, massage therapy, 'beauty (and )?health', strip mall,
  drag (strip|racing), box office, river bank, old school, road trip, gas lamp,
  business and professional services, bike rental, bicycle rental, boat rental, vacation rental, food service,
  food and beverage service, entertainment service, event service, beauty service, table service, self service]

health: [hospital, clinic, medical, medicine, health, healthcare, doctor, physician, surgeon, surgery, dentist, dentistry,
  dental, orthodontist, emergency, urgent care, pharmacy, drugstore, drug store, chemist, dispensary, chiropractor,
  acupunctur(e|ist), nutritionist, dietitian, optometrist, ophthalmologist, optician, optical, eyecare, hearing aid,
  '(physio|psycho)?therap(y|ist)', 'psych(iatr|olog)(y|ic|ist)', 'counsell?(ing|or)', 'rehab(ilitation)?', addiction,
  '(alcoholics|narcotics) anonymous', support group, maternity, midwi(fe|ves), obstetrician, fertility, abortion,
  family planning, '(gyna?ec|onc|cardi|dermat|neur|ur|radi|audi)olog(y|ist)', 'pa?ediatric(ian)?', podiatrist, dialysis,
  blood (bank|donation), hospice, nursing home, care home, assisted living, retirement home, social facility,
  weight loss, mobility store, cannabis, marijuana]

faith: [church, cathedral, chapel, basilica, parish, mosque, masjid, surau, synagogue, temple, shrine, gurdwara, monastery,
  convent, abbey, kingdom hall, worship, prayer, spiritual, religio(n|us), bible, seminary, yeshiva, madrasa, mikveh,
  ashram, 'mission(?= $)']

sexuality: [gay, lesbian, queer, 'lgbt\w*', transgender, drag, strip club, stripclub, striptease, brothel, swingerclub, swinger,
  sex, sexual, sexshop, erotic, fetish, love hotel, bath house, adult (store|shop|boutique|entertainment|club|cinema|theater|theatre)]

errands: [
  # Getting about
  airport, aerodrome, airfield, heliport, terminal, plane, train, rail, railway, subway, metro, tram, bus, taxi, station,
  platform, transit, transport, transportation, parking, toll, tunnel, road, highway, motorway, intersection, rest area,
  border crossing, baggage, moving target, general travel, travel lounge, travel agency,
  # Cars
  gas, fuel, petrol, garage, automotive, auto, car, vehicle, tire, tyre, dealership, charging,
  # Work
  office, coworking, startup, factory, warehouse, industrial, manufacturer, supplier, contractor, construction,
  distribution center, business center, technology business, conference room, meeting room, laboratory, agency, firm,
  consultant, publisher, professional,
  # School
  school, preschool, kindergarten, daycare, day care, child care, childcare, college, university, campus, classroom, student center,
  education, fraternity, sorority, frat house,
  # The state
  government, courthouse, city hall, town hall, townhall, embassy, consulate, police, prison, jail, military, voting, polling,
  # Chores
  bank, banking, atm, credit union, currency exchange, bureau de change, financial, insurance, legal, lawyer, attorney,
  notary, accountant, real estate, estate agent, service, repair, laundry, laundromat, dry clean(er|ing), storage,
  recycling, waste, post box, toilet, veterinar(y|ian), shelter,
  funeral, cemetery, grave yard, graveyard, crematorium,
  # Where people live
  residential, residence, apartment, condo, housing, dormitory, trailer park, boarding house]

# A category that is only one of these is an errand. Beside other words it may be anything.
errands_alone: [building, structure, city, town, neighborhood, neighbourhood, county, state, street, organization, lab,
  administration, engineer, electrician, plumber, company, work, workplace, animal hospital, pet clinic]

# An errand's word beside one of these names a place to enjoy, such as a `College Stadium` or a `Railway Museum`.
leisure: [museum, gallery, stadium, arena, theater, theatre, restaurant, bar, pub, brewery, cafe, coffee, bakery, show]
